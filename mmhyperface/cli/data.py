"""The subcommands that work on data alone."""

import argparse
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import Result, add_command, add_data, open_data, positive


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "inspect", inspect, "faces_emore/train.rec")
    add_data(parser)
    parser.add_argument(
        "--max-images", type=positive, default=100_000, help="most to decode (default: %(default)s)"
    )

    parser = add_command(commands, "pack", pack, "my_faces --out my_pack")
    add_data(parser)
    parser.add_argument("--out", required=True, help="a .rec file, or a folder for train.rec")


def inspect(args: argparse.Namespace) -> Result:
    """Say what a data set holds and what is wrong with it."""
    found = apis.inspect_faces(open_data(args, check=False), args.max_images)
    lines = [
        "{source}: a {kind} of {images:,} images of {identities:,} people".format(**found),
        "Images a person: {min:g} to {max:g}, median {median:g}".format(
            **found["images_per_person"]
        ),
        f"Decoded {found['decoded']:,} images" + (":" if found["problems"] else "; all is well."),
    ]
    for problem in found["problems"]:
        lines += [f"- {problem['message']}", *(f"    {place}" for place in problem["examples"])]
    return found, "\n".join(lines)


def pack(args: argparse.Namespace) -> Result:
    """Write a folder or a list as a RecordIO pack that MXNet and arcface_torch read."""
    done = apis.pack(open_data(args), args.out)
    text = "Wrote {images:,} images of {num_classes:,} people to {out}; skipped {skipped:,}"
    return done, text.format(**done)
