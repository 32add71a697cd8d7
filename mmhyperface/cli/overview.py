"""The commands by job, as ``--help`` lists them."""

import argparse
from collections.abc import Mapping

JOBS = {
    "Start here": "quickstart",
    "Improve a finished model": "convert fit-kappa ensemble distil align",
    "Use a model on photos": "detect embed quality calibrate verify gallery",
    "Prepare data": "inspect crop pack pairs audit",
    "Train from a config": "configs train test pipeline cache",
    "Measure": "score report uncertainty compare",
    "Ship": "export publish",
}


def overview(parsers: Mapping[str, argparse.ArgumentParser]) -> str:
    lines = []
    for job, names in JOBS.items():
        lines.append(f"{job}:")
        for name in names.split():
            example = (parsers[name].epilog or "").splitlines()[-1].strip()
            lines += [f"  {name:<13}{parsers[name].description}", f"{'':<17}{example}"]
        lines.append("")
    return "\n".join([*lines, "'mmhyperface COMMAND --help' explains a command's flags."])
