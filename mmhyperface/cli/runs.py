"""The subcommands that run configs."""

import argparse
import os
import shlex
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
    config_options,
    given,
    open_data,
    positive,
    run_options,
)
from mmhyperface.errors import InputError
from mmhyperface.io.shipped import FOLDER
from mmhyperface.visualization.tables import comparison_markdown, results_text


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "quickstart", quickstart, "--data my_faces")
    add_data(parser, "--data", help="labelled faces (default: the AT&T faces)")
    parser.add_argument("--work-dir", default="work_dirs/quickstart", help="default: %(default)s")
    add_cfg_options(parser)

    parser = add_command(commands, "configs", configs, "bea_kd")
    parser.add_argument("word", nargs="?", default="", help="list only the names that hold it")
    parser.add_argument(
        "--print", metavar="CONFIG", help="print this config in full, with all that it inherits"
    )
    add_cfg_options(parser)

    parser = add_command(commands, "train", train, "configs/bea_kd/bea-kd_quickstart.py --amp")
    _add_config(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from this checkpoint, or from the work folder's latest",
    )
    add_amp(parser)
    parser.add_argument("--no-validate", action="store_true", help="do not validate while training")
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate by the batch size over auto_scale_lr.base_batch_size",
    )

    parser = add_command(commands, "test", test, "configs/bea_kd/bea-kd_quickstart.py student.pth")
    _add_config(parser)
    parser.add_argument("model", nargs="+", help="a checkpoint, or several to fuse")
    add_fusion(parser)
    parser.add_argument("--out", help="also write the figures to this JSON file")

    parser = add_command(
        commands, "cache", cache, "configs/bea_kd/bea-kd_quickstart.py --out cache"
    )
    _add_config(parser)
    parser.add_argument("--out", help="the cache's folder (default: the config's model.cache.path)")
    parser.add_argument(
        "--views", type=positive, help="of each image (default: the config's, or 4)"
    )

    example = "configs/bea_kd/pipeline_lfw.py --cfg-options data_root=data/lfw"
    _add_config(parser := add_command(commands, "pipeline", pipeline, example))
    add_amp(parser)

    example = "configs/baselines/pipeline_comparison.py --cfg-options data_root=lfw test_root=cfp"
    _add_config(parser := add_command(commands, "compare", compare, example))
    add_amp(parser)


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a name that 'mmhyperface configs' lists")
    parser.add_argument("--work-dir", help="for logs and checkpoints (default: under work_dirs/)")
    add_cfg_options(parser)
    add_launcher(parser)


def _run(args: argparse.Namespace) -> dict[str, Any]:
    return dict(config=args.config, work_dir=args.work_dir, options=run_options(args))


def quickstart(args: argparse.Namespace) -> Result:
    """Train an ensemble, distil a student and score both, in minutes on a CPU."""
    # A thread that spins while it waits takes the core from its partner, if the machine is busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    results = apis.quickstart(open_data(args), args.work_dir, config_options(args))
    student = shlex.quote(f"{args.work_dir}/student.pth")
    steps = (
        f"Next, open {args.work_dir}/report.html. Then rate your own face crops, or give a "
        f"finished model a κ:\n    mmhyperface quality {student} my_faces\n"
        "    mmhyperface fit-kappa model.onnx my_faces --out model_kappa.pth"
    )
    return results, "\n\n".join([results_text(results), "\n".join(results["findings"]), steps])


def configs(args: argparse.Namespace) -> Result:
    """List the shipped configs, by the names that commands and _base_ take, or print one."""
    if args.print:
        cfg = apis.load_config(args.print, config_options(args))
        return cfg.to_dict(), cfg.pretty_text.rstrip()
    if not (names := apis.list_configs(args.word)):
        raise InputError(f"No config's name holds {args.word!r}. Leave it out to list them all.")
    return dict(folder=str(FOLDER), configs=names), "\n".join(names)


def train(args: argparse.Namespace) -> Result:
    """Train the model of a config."""
    flags = given(args, "amp", "auto_scale_lr")
    resume = args.resume == "auto" or args.resume or False
    checkpoint = apis.train(**_run(args), resume=resume, validate=not args.no_validate, **flags)
    return dict(checkpoint=checkpoint), f"Checkpoint: {checkpoint}"


def test(args: argparse.Namespace) -> Result:
    """Score a checkpoint, or an ensemble, on the test set of a config."""
    figures = apis.evaluate(**_run(args), **given(args, "model", "out", "fusion"))
    return figures, "\n".join(f"{key:<38} {value:.4f}" for key, value in figures.items())


def cache(args: argparse.Namespace) -> Result:
    """Run a distillation's teachers once, so that training can do without them."""
    done = apis.cache_teachers(**_run(args), out=args.out, views=args.views)
    return done, (
        "{path} holds {views} views of {images:,} images. Train from it with:\n"
        "    --cfg-options model.cache.path={path} model.cache.views={views}"
    ).format(**done)


def pipeline(args: argparse.Namespace) -> Result:
    """Run members, κ heads, distillation and evaluation in order, skipping what is finished."""
    results = apis.run_pipeline(**_run(args), amp=args.amp)
    return results, results_text(results)


def compare(args: argparse.Namespace) -> Result:
    """Train and score several methods, skipping what is finished, and compare them."""
    results = apis.compare(**_run(args), amp=args.amp)
    return results, comparison_markdown(results).rstrip()
