"""The parser of all subcommands, whose help lists them by job."""

import argparse
from typing import Any

import mmhyperface
from mmhyperface.cli import data, deploy, gallery, models, runs, scores  # noqa: F401
from mmhyperface.cli.arguments import COMMANDS

JOBS = {
    "Start here": "quickstart",
    "Improve a finished model": "convert fit-kappa ensemble distil align",
    "Use a model on photos": "detect embed quality calibrate verify gallery group",
    "Prepare data": "inspect crop pack pairs audit",
    "Train from a config": "configs train test pipeline cache",
    "Measure": "score report uncertainty compare",
    "Ship": "export publish",
}
_RAW = argparse.RawDescriptionHelpFormatter


def _add(commands: Any, name: str, about: Any, example: str) -> argparse.ArgumentParser:
    aliases = ["distill"] * (name == "distil")
    own = commands.add_parser(
        name, aliases=aliases, help=about, description=about, formatter_class=_RAW
    )
    own.epilog = f"example:\n  {own.prog} {example}"
    return own


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mmhyperface", "%(prog)s COMMAND ...", mmhyperface.__doc__, formatter_class=_RAW
    )
    parser.add_argument("--version", action="version", version=mmhyperface.__version__)
    commands = parser.add_subparsers(
        prog=parser.prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    about, example = (
        "Enrol people, and say whom a photo shows.",
        "enrol model.pth staff.gallery staff",
    )
    actions = _add(commands, "gallery", about, example).add_subparsers(
        title="actions", metavar="ACTION", required=True
    )
    for name, (run, example, flags) in COMMANDS.items():
        own = _add(actions if " " in name else commands, name.split()[-1], run.__doc__, example)
        own.set_defaults(run=run)
        groups: dict[str | None, Any] = {None: own}
        for names, options in flags.items():
            if (title := (options := dict(options)).pop("group", None)) not in groups:
                groups[title] = own.add_argument_group(title)
            groups[title].add_argument(*names.split(), **options)
    lines = []
    for job, names in JOBS.items():
        lines.append(f"{job}:")
        for name, own in ((name, commands.choices[name]) for name in names.split()):
            example = (own.epilog or "").splitlines()[-1].strip()
            lines += [f"  {name:<13}{own.description}", f"{'':<17}{example}"]
        lines.append("")
    parser.epilog = "\n".join([*lines, "'mmhyperface COMMAND --help' explains a command's flags."])
    return parser
