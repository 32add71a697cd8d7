"""The subcommands that run configs."""

import shlex
from typing import Any

from mmhyperface import apis
from mmhyperface.cli import arguments as a
from mmhyperface.cli.arguments import Args, Result, call, command, flag
from mmhyperface.errors import InputError
from mmhyperface.io.shipped import FOLDER
from mmhyperface.visualization.tables import comparison_markdown, results_text

_CONFIG = {
    **flag("config", "a config file, or a name that 'mmhyperface configs' lists"),
    **flag("--work-dir", "for logs and checkpoints (default: under work_dirs/)"),
    **a.CFG_OPTIONS | a.LAUNCHER,
}
_EXAMPLE = "configs/bea_kd/bea-kd_quickstart.py"


def _run(function: Any, args: Args, **given: Any) -> Any:
    return call(function, args, options=a.run_options(args), **given)


@command(
    "quickstart",
    "--data my_faces",
    a.faces("--data", "labelled faces (default: the AT&T faces)") | a.CFG_OPTIONS,
    flag("--work-dir", "for the models and the report", "work_dirs/quickstart"),
)
def quickstart(args: Args) -> Result:
    """Train an ensemble, distil a student and score both, in minutes on a CPU."""
    results = _run(apis.quickstart, args, data=a.open_data(args))
    student = shlex.quote(f"{args.work_dir}/student.pth")
    steps = (
        f"Next, open {args.work_dir}/report.html. Then rate your own face crops, or give a "
        f"finished model a κ:\n    mmhyperface quality {student} my_faces\n"
        "    mmhyperface fit-kappa model.onnx my_faces --out model_kappa.pth"
    )
    return results, "\n\n".join([results_text(results), "\n".join(results["findings"]), steps])


@command(
    "configs",
    "bea_kd",
    flag("word", "list only the names that hold it", "", nargs="?"),
    flag("--print", "print this config, with all that it inherits", metavar="CONFIG")
    | a.CFG_OPTIONS,
)
def configs(args: Args) -> Result:
    """List the shipped configs, by the names that commands and _base_ take, or print one."""
    if args.print:
        cfg = apis.load_config(args.print, a.run_options(args))
        return cfg.to_dict(), cfg.pretty_text.rstrip()
    if not (names := apis.list_configs(args.word)):
        raise InputError(f"No config's name holds {args.word!r}. Leave it out to list them all.")
    return dict(folder=str(FOLDER), configs=names), "\n".join(names)


@command(
    "train",
    f"{_EXAMPLE} --amp",
    _CONFIG | a.AMP,
    flag("--resume", "from a checkpoint, or the latest", nargs="?", const="auto", metavar="FILE"),
    flag("--no-validate", "do not validate while training", False),
    flag("--auto-scale-lr", "by the batch size over auto_scale_lr.base_batch_size", False),
)
def train(args: Args) -> Result:
    """Train the model of a config."""
    resume = args.resume == "auto" or args.resume or False
    checkpoint = _run(apis.train, args, resume=resume, validate=not args.no_validate)
    return dict(checkpoint=checkpoint), f"Checkpoint: {checkpoint}"


@command(
    "test",
    f"{_EXAMPLE} student.pth",
    _CONFIG | a.MODELS | a.FUSION | flag("--out", "also write the figures to this JSON file"),
)
def test(args: Args) -> Result:
    """Score a checkpoint, or an ensemble, on the test set of a config."""
    figures = _run(apis.evaluate, args)
    return figures, "\n".join(f"{key:<38} {value:.4f}" for key, value in figures.items())


@command(
    "cache",
    f"{_EXAMPLE} --out cache",
    _CONFIG | flag("--out", "the cache's folder (default: the config's model.cache.path)"),
    flag("--views", "of each image (default: the config's, or 4)", type=a.positive),
)
def cache(args: Args) -> Result:
    """Run a distillation's teachers once, so that training can do without them."""
    done = _run(apis.cache_teachers, args)
    return done, (
        "{path} holds {views} views of {images:,} images. Train from it with:\n"
        "    --cfg-options model.cache.path={path} model.cache.views={views}"
    ).format(**done)


@command("pipeline", "configs/bea_kd/pipeline_lfw.py --cfg-options data_root=lfw", _CONFIG, a.AMP)
def pipeline(args: Args) -> Result:
    """Run members, κ heads, distillation and evaluation in order, skipping what is finished."""
    results = _run(apis.run_pipeline, args)
    return results, results_text(results)


@command("compare", "configs/baselines/pipeline_comparison.py", _CONFIG, a.AMP)
def compare(args: Args) -> Result:
    """Train and score several methods, skipping what is finished, and compare them."""
    results = _run(apis.compare, args)
    return results, comparison_markdown(results).rstrip()
