"""Arguments that several subcommands share."""

import argparse
import importlib
import os
from collections.abc import Callable
from typing import Any

from mmhyperface import apis

Result = tuple[dict[str, Any], str]
"""What a subcommand found: for ``--json``, and for people."""


def add_command(
    commands: Any,
    name: str,
    run: Callable[[argparse.Namespace], Result],
    example: str,
    *aliases: str,
) -> argparse.ArgumentParser:
    """Add a subcommand that is described by the docstring of ``run``."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = commands.add_parser(
        name, aliases=aliases, help=run.__doc__, description=run.__doc__, formatter_class=formatter
    )
    parser.epilog = f"example:\n  {parser.prog} {example}"
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument(
        "--custom-imports",
        nargs="+",
        action=_Import,
        metavar="MODULE",
        help="modules that register parts of your own",
    )
    parser.set_defaults(run=run)
    return parser


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def whole(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


class _Options(argparse.Action):
    """MMEngine's ``DictAction``, imported only when it is used, and safe to repeat."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        for value in values:
            if "=" not in value:
                parser.error(f"{option_string} takes KEY=VALUE, not {value!r}")
        DictAction(self.option_strings, self.dest)(parser, namespace, values)


class _Import(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        for module in values:
            try:
                importlib.import_module(module)
            except ImportError as error:
                parser.error(f"cannot import {module}: {error}. Put it on PYTHONPATH.")
        namespace.custom_imports = [*(namespace.custom_imports or ()), *values]


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="+", help="a checkpoint or .onnx, or several to fuse by BEA")


def add_output(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--out", required=True, help=what)


def add_similarity(parser: argparse.ArgumentParser) -> None:
    about = "cosine, mls, pfe, or a scorer that you have registered (default: the model's)"
    parser.add_argument("--similarity", metavar="NAME", help=about)


def add_fusion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fusion", metavar="NAME", help="a registered rule to fuse the models by")


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=_Options,
        default={},
        metavar="KEY=VALUE",
        help='change settings, as in data_root=faces or "model.teacher.members=[a.pth,b.pth]"',
    )


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--processes", type=positive, default=1, help="run on this many GPUs, or CPU processes"
    )
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        help="what started the processes; torchrun is noticed, and the scripts in tools/ set it",
    )
    parser.add_argument(
        "--dist-cfg",
        nargs="+",
        action=_Options,
        default={},
        metavar="KEY=VALUE",
        help="for the group of processes, as env_cfg.dist_cfg in a config: timeout=3600, say",
    )
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def config_options(args: argparse.Namespace) -> dict[str, Any]:
    """What ``--cfg-options`` and ``--custom-imports`` change in a config."""
    imports = dict(custom_imports=dict(imports=args.custom_imports)) if args.custom_imports else {}
    return {**imports, **getattr(args, "cfg_options", {})}


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """The same, with the launcher's flags."""
    group = {f"env_cfg.dist_cfg.{key}": value for key, value in args.dist_cfg.items()}
    return {"launcher": args.launcher, **group, **config_options(args)}


def add_amp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="mixed precision (bfloat16 on a CPU)")


def add_data(parser: argparse.ArgumentParser, name: str = "data", **options: Any) -> None:
    """Add the argument that names some faces, and the flags that say how to read them."""
    about = "a folder of images, a list file, a .rec or a .bin"
    parser.add_argument(name, **{"help": about, **options})
    add = parser.add_argument_group("reading the faces").add_argument
    add("--data-root", help="where a list's paths start (default: its folder)")
    add(
        "--columns",
        nargs=2,
        metavar=("IMAGE", "LABEL"),
        help="a list's columns, by heading or by number from 1 (default: found by looking)",
    )
    add("--landmarks", metavar="FILE", help="align photos by these 'image x1 y1 … x5 y5' lines")
    add(
        "--detector",
        help="find faces: 'yunet', fetched once, or YuNet's or an SCRFD's file or folder",
    )
    add("--skip-damaged", action="store_true", help="leave out unreadable images, and count them")


def _reading(args: argparse.Namespace) -> dict[str, Any]:
    return dict(root=args.data_root, columns=args.columns, skip_damaged=args.skip_damaged)


def open_data(args: argparse.Namespace, check: bool = True) -> Any:
    """Open the command's own set of faces, if it was given."""
    aligning = dict(landmarks=args.landmarks, detector=args.detector)
    return args.data and apis.open_faces(args.data, check=check, **aligning, **_reading(args))


def open_other(args: argparse.Namespace, source: str | None) -> Any:
    """Open a second set, such as ``--val``. The landmarks are only of the first."""
    return source and apis.open_faces(source, detector=args.detector, **_reading(args))


def open_photos(args: argparse.Namespace) -> Any:
    """Open any number of images and sets. Whoever takes them aligns them."""
    from mmhyperface.datasets.sources.photos import Photos

    return Photos(args.photos, **_reading(args))


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of some arguments that were typed, or that have a default, as keywords."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
