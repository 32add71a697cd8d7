"""The subcommands that make one model of several."""

import argparse
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import (
    Result,
    add_amp,
    add_cfg_options,
    add_command,
    add_data,
    add_fusion,
    add_launcher,
    add_output,
    given,
    open_data,
    open_other,
    positive,
    run_options,
)
from mmhyperface.cli.launching import joined
from mmhyperface.visualization.model_tables import distillation_text, ensemble_text


def _add_shared(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="+", help="checkpoints, .onnx files or a saved ensemble")
    add_data(parser, "--data", required=True)
    parser.add_argument("--val", help="labelled faces of other people, to fit on and to judge by")
    parser.add_argument(
        "--space", metavar="MODEL", help="the one whose space is kept (default: the first largest)"
    )
    add_fusion(parser)
    add_output(parser, "the checkpoint to write")
    add_launcher(parser)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "ensemble", ensemble, "a.onnx b.pth --data faces --out both.pth")
    _add_shared(parser)
    parser.add_argument("--max-images", type=positive, help="of a larger set (default: 10000)")

    example = "a.onnx b.pth --data faces --student small.pth --out student.pth"
    _add_shared(parser := add_command(commands, "distil", distil, example, "distill"))
    add = parser.add_argument
    add(
        "--student",
        required=True,
        help="a finished model to start from, or mobilefacenet, edgeface_xxs, edgeface_xs, "
        "edgeface_s, resnet12, iresnet18, iresnet34 or iresnet50",
    )
    add("--epochs", type=positive, help="default: 3 for a finished student, or else 20")
    add("--work-dir", help="for the config, the cache and checkpoints (default: beside --out)")
    add_amp(parser)
    add_cfg_options(parser)


def _shared(args: argparse.Namespace) -> dict[str, Any]:
    return dict(given(args, "out", "space", "fusion"), val=open_other(args, args.val))


def ensemble(args: argparse.Namespace) -> Result:
    """Align and weigh finished models of any sizes, and save them as one."""
    with joined(args):
        done = apis.ensemble(
            args.model, open_data(args), **_shared(args), **given(args, "max_images")
        )
    return done, ensemble_text(done) if done else ""


def distil(args: argparse.Namespace) -> Result:
    """Teach a small model, new or finished, what some others know. It needs no labels."""
    flags = given(args, "student", "epochs", "work_dir", "amp", "data_root", "landmarks", "columns")
    flags.update(given(args, "detector", "skip_damaged"), options=run_options(args))
    with joined(args):
        done = apis.distil(args.model, args.data, **_shared(args), **flags)
    return done, distillation_text(done) if done else ""
