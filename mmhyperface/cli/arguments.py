"""Declaring a subcommand, and the flags that several share."""

import argparse
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from mmhyperface import apis

Result = tuple[dict[str, Any], Any]
"""What a subcommand found: for ``--json``, and for people."""
Flags = dict[str, dict[str, Any]]
"""By their names, between spaces: what ``add_argument`` takes. ``group`` is a heading."""
Args = argparse.Namespace


class Command(NamedTuple):
    run: Callable[[Args], Result]
    example: str
    flags: Flags


COMMANDS: dict[str, Command] = {}


def command(name: str, example: str, *flags: Flags) -> Callable[[Any], Any]:
    """Make a function a subcommand, which its docstring describes."""

    def add(run: Callable[[Args], Result]) -> Callable[[Args], Result]:
        merged = {key: options for own in (_EVERYWHERE, *flags) for key, options in own.items()}
        COMMANDS[name] = Command(run, example, merged)
        return run

    return add


def flag(name: str, about: str, default: Any = None, **options: Any) -> Flags:
    """A default of ``False`` makes a switch. Any other is shown, and a number gives the type."""
    if default is False:
        return {name: dict(help=about, action="store_true", **options)}
    if isinstance(default, int | float):
        options.setdefault("type", positive if isinstance(default, int) else float)
    shown = " (default: %(default)s)" if default else ""
    return {name: dict(help=about + shown, default=default, **options)}


def call(function: Callable[..., Any], args: Args, **given: Any) -> Any:
    """Call a function with ``given``, and with each flag that is named as one of its arguments."""
    names = inspect.signature(function).parameters
    typed = {key: own for key, own in vars(args).items() if key in names and own is not None}
    return function(**typed | given)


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


def _module(name: str) -> str:
    try:
        return importlib.import_module(name).__name__
    except ImportError as error:
        message = f"cannot import {name}: {error}. Put it on PYTHONPATH."
        raise argparse.ArgumentTypeError(message) from None


def _settings(name: str, about: str) -> Flags:
    return flag(name, about, {}, nargs="+", action=_Options, metavar="KEY=VALUE")


def out(about: str = "the checkpoint to write") -> Flags:
    return flag("--out", about, required=True)


def faces(name: str = "data", about: str = "", **options: Any) -> Flags:
    """The argument that names some faces, and the flags that say how to read them."""
    about = about or "a folder of images, a list file, a .rec or a .bin"
    reading = {key: dict(own, group="reading the faces") for key, own in _READING.items()}
    return flag(name, about, **options) | reading


_IMPORTS: Any = dict(nargs="+", action="extend", type=_module, metavar="MODULE")
_EVERYWHERE = {
    **flag("--json", "print the result as one JSON object", False),
    **flag("--custom-imports", "modules that register parts of your own", **_IMPORTS),
}
_READING = {
    **flag("--data-root", "where a list's paths start (default: its folder), or its records' pack"),
    **flag("--columns", "of a list, by heading or from 1", nargs=2, metavar=("IMAGE", "LABEL")),
    **flag("--person-level", "in nested folders, the person's: 1, 2, or 1-2 for both", metavar="N"),
    **flag("--landmarks", "align photos by these 'image x1 y1 … x5 y5' lines", metavar="FILE"),
    **flag("--detector", "find faces: 'yunet', fetched once, or YuNet's or an SCRFD's file"),
    **flag("--aligned", "take images that are not 112×112 for aligned crops", False),
    **flag("--skip-damaged", "leave out unreadable images, and count them", False),
}
MODEL = flag("model", "a checkpoint or .onnx")
MODELS = flag("model", "a checkpoint or .onnx, or several to fuse", nargs="+")
AMP = flag("--amp", "mixed precision (bfloat16 on a CPU)", False)
NO_FLIP = flag("--no-flip", "do not average with the mirror image", False)
ALL_FACES = flag("--all-faces", "with a --detector, keep every face of a photo", False)
FUSION = flag("--fusion", "a registered rule to fuse the models by", metavar="NAME")
SIMILARITY = flag(
    "--similarity",
    "llr, cosine, mls, pfe or a registered one (default: the model's)",
    metavar="NAME",
)
CFG_OPTIONS = _settings(
    "--cfg-options", 'change settings, as in data_root=faces or "model.teacher.members=[a,b]"'
)
LAUNCHER = {
    **flag("--processes", "run on this many GPUs, or CPU processes", 1),
    **flag(
        "--launcher",
        "what started the processes; torchrun is noticed, and the scripts in tools/ set it",
        "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        choices=["none", "pytorch", "slurm", "mpi"],
    ),
    **_settings("--dist-cfg", "for the group of processes, as env_cfg.dist_cfg: timeout=3600, say"),
    **flag("--local-rank --local_rank", argparse.SUPPRESS, type=int),
}


def run_options(args: Args) -> dict[str, Any]:
    """What ``--cfg-options``, ``--custom-imports`` and the launcher's flags change in a config."""
    found = {f"env_cfg.dist_cfg.{key}": own for key, own in getattr(args, "dist_cfg", {}).items()}
    if "launcher" in args:
        found["launcher"] = args.launcher
    if args.custom_imports:
        found["custom_imports"] = dict(imports=args.custom_imports)
    return found | getattr(args, "cfg_options", {})


def open_data(args: Args, check: bool = True) -> Any:
    """Open the command's own set of faces, if it was given."""
    given = dict(source=args.data, root=args.data_root, check=check)
    return args.data and call(apis.open_faces, args, **given)


def open_other(args: Args, source: str | None) -> Any:
    """Open a second set, such as ``--val``. The landmarks are only of the first."""
    given = dict(source=source, root=args.data_root, landmarks=None)
    return source and call(apis.open_faces, args, **given)


def open_photos(args: Args, photos: Any = None) -> Any:
    """Open any number of images and sets. Whoever takes them aligns them."""
    from mmhyperface.datasets.sources.photos import Photos

    reading = dict(root=args.data_root, columns=args.columns, skip_damaged=args.skip_damaged)
    return Photos(
        photos or args.photos, person_level=args.person_level, aligned=args.aligned, **reading
    )
