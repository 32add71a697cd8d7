"""The subcommands that work on data and stored models, with no config."""

import argparse
import importlib
from typing import Any

from mmhyperface.cli.arguments import Result, add_command, positive
from mmhyperface.errors import InputError


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "embed", embed, "student.pth my_faces --out faces.npz")
    parser.add_argument("model", nargs="+", help="a checkpoint, or several to fuse by BEA")
    parser.add_argument("data", help="a folder of images, flat or by person, or a list file")
    parser.add_argument("--out", required=True, help="the .npz file to write")
    parser.add_argument("--no-flip", action="store_true", help="do not fuse with the mirror image")
    parser.add_argument("--data-root", help="where a list's paths start (default: its folder)")
    parser.add_argument("--batch-size", type=positive, default=128, help="default: %(default)s")
    parser.add_argument(
        "--custom-imports",
        nargs="+",
        default=[],
        metavar="MODULE",
        help="modules that register model parts of your own",
    )


def _import_all(modules: list[str]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"Cannot import {module}: {error}. Put it on PYTHONPATH.") from None


def embed(args: argparse.Namespace) -> Result:
    """Write μ and κ of every face to a file."""
    from mmhyperface.apis.embedding import embed_to_file

    _import_all(args.custom_imports)
    summary = embed_to_file(
        args.model, args.data, args.out, not args.no_flip, args.batch_size, args.data_root
    )
    return summary, f"Wrote {summary['images']:,} faces to {args.out}"
