"""The subcommands that show what a model knows about a set of faces."""

import argparse
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import (
    Result,
    add_command,
    add_data,
    add_model,
    add_output,
    given,
    open_data,
    open_other,
    positive,
)
from mmhyperface.cli.scores import add_analysis
from mmhyperface.evaluation.benchmarks.pairs import PAIR_LISTS
from mmhyperface.visualization.score_tables import uncertainty_text


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "uncertainty", uncertainty, "a.pth b.pth my_faces --out u.csv")
    parser.add_argument("model", nargs="+", help="the members: two checkpoints or more")
    add_data(parser)
    add_output(parser, "the CSV file to write, one line an image")
    parser.add_argument("--samples", type=positive, default=100_000, help="default: %(default)s")
    parser.add_argument(
        "--non-faces", metavar="DATA", help="measure how well each column tells these from faces"
    )

    example = "student.pth my_faces --teachers a.pth b.pth --logs work_dirs/run --out report"
    parser = add_command(commands, "report", report, example)
    add_model(parser)
    add_data(parser)
    add_output(parser, "the folder for report.html, report.json and figures/")
    add = parser.add_argument
    add("--pairs", metavar="FILE", help=f"{PAIR_LISTS} (default: all pairs)")
    add("--max-images", type=positive, default=3000, help="for all pairs (default: %(default)s)")
    add("--teachers", nargs="+", default=[], metavar="MODEL", help="the model's ensemble")
    add("--train-data", metavar="DATA", help="show the softmax of the teachers' own classifier")
    add("--logs", nargs="+", default=[], metavar="DIR", help="work folders, for the loss curves")
    add("--tensorboard", action="store_true", help="also send the figures to OUT/tensorboard")
    add_analysis(parser, optional_rejection=False)


def uncertainty(args: argparse.Namespace) -> Result:
    """Split an ensemble's uncertainty about each image into its parts."""
    done = apis.uncertainty(
        args.model, open_data(args), args.out, args.samples, args.non_faces, args.skip_damaged
    )
    return done, uncertainty_text(done)


def report(args: argparse.Namespace) -> Result:
    """Draw a model's errors, and what its κ knows, on one page."""
    flags = given(args, "pairs", "teachers", "logs", "max_images", "tensorboard")
    flags.update(train_data=open_other(args, args.train_data))
    analysis = given(args, "outside_scores", "groups", "at_far", "reject_share")
    analysis.update(given(args, "edc", "fmr", "limit", "starting_error"))
    done = apis.report(args.model, open_data(args), args.out, analysis=analysis, **flags)
    return done, f"Wrote {done['page']}, with {len(done['figures'])} figures"
