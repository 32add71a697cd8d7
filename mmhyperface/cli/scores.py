"""The subcommands that score stored embeddings, and that make a pair list to score them on."""

import argparse
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import (
    Result,
    add_command,
    add_data,
    add_similarity,
    given,
    open_data,
    positive,
    whole,
)
from mmhyperface.evaluation.benchmarks import Option, all_benchmarks
from mmhyperface.visualization.score_tables import score_text


def add_analysis(parser: argparse.ArgumentParser, optional_rejection: bool = True) -> None:
    add = parser.add_argument_group("risk control and groups").add_argument
    if optional_rejection:
        add("--rejection", action="store_true", help="the error as images are rejected")
    add(
        "--outside-scores",
        metavar="FILE",
        action="append",
        help="also rank by each column of these 'image score …' lines; it can be repeated",
    )
    add("--edc", action="store_true", help="the error against discard, and its area (pAUC)")
    add("--fmr", type=float, help="where its threshold is fixed (default: 1e-3)")
    add("--starting-error", type=float, metavar="FNMR", help="fix it at this error instead")
    add("--limit", type=float, metavar="SHARE", help="of pairs, for its area (default: 0.2)")
    add("--groups", metavar="CSV", help="'image, group' or 'person, group' lines")
    add("--at-far", type=float, metavar="FAR", help="set thresholds here (default: at the EER)")
    add("--reject-share", type=float, metavar="SHARE", help="for groups' κ floor (default: 0.2)")


def _add_option(group: Any, option: Option) -> None:
    group.add_argument("--" + option.name.replace("_", "-"), help=option.help, **option.parsing)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "pairs", pairs, "my_faces --out pairs.txt")
    add_data(parser)
    parser.add_argument("--out", required=True, help="the list to write")
    parser.add_argument("--count", type=positive, default=6000, help="at most (default: 6000)")
    parser.add_argument("--seed", type=whole, default=0, help="default: 0")

    parser = add_command(commands, "score", score, "lfw.npz --pairs lfw/pairs.txt")
    parser.add_argument("embeddings", help="an .npz with names, mu and perhaps kappa")
    benchmarks, one_of = all_benchmarks(), parser.add_mutually_exclusive_group()
    for benchmark in benchmarks.values():
        _add_option(one_of, benchmark.chosen_by)
    add_similarity(parser)
    add = parser.add_argument
    add(
        "--mirror",
        choices=["fused", "add", "none"],
        help="mu as stored (default); or, after embed --keep-raw, the raw embeddings of image "
        "and mirror added, as insightface does, or the image's alone",
    )
    add("--fars", type=float, nargs="+", metavar="FAR", help="default: 1e-1 to 1e-6")
    add(
        "--far-rule",
        choices=["below", "nearest"],
        help="the highest FAR not above the target (default), or insightface's nearest",
    )
    add("--resamples", type=whole, help="of people, for the intervals (default: 200; 0 for none)")
    add("--plots", metavar="DIR", help="draw the ROC, the DET and any rejection and discard curves")
    add_analysis(parser)

    shown: list[Option] = []
    for name, benchmark in benchmarks.items():
        group = parser.add_argument_group(f"with --{name.replace('_', '-')}")
        for option in (option for option in benchmark.options if option not in shown):
            _add_option(group, option)
        shown += benchmark.options


def pairs(args: argparse.Namespace) -> Result:
    """Draw a balanced list of pairs in ten folds from labelled faces."""
    done = apis.draw_pairs(open_data(args), args.out, args.count, args.seed)
    return done, "Wrote {pairs:,} pairs, half of them of one person, to {out}".format(**done)


def score(args: argparse.Namespace) -> Result:
    """Score stored embeddings on pairs, on IJB or on MegaFace."""
    found = apis.score(**given(args, *vars(args).keys() - {"run", "json", "custom_imports"}))
    return found, score_text(found)
