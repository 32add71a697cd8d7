"""The subcommands that work on stored models, with no config."""

import argparse
from pprint import pformat
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import (
    Result,
    add_command,
    add_data,
    add_launcher,
    add_model,
    add_output,
    given,
    open_data,
    positive,
    whole,
)
from mmhyperface.cli.launching import joined
from mmhyperface.visualization.tables import Table, table_text

_CENTERS = dict(
    classifier="by the classifier's centres of {:,} people",
    estimated="by the labels of {:,} people",
    clusters="without labels, by {:,} clusters of their embeddings",
    views="without labels, by views of each image, as few people occur twice",
)
_GAINS = dict(
    cosine="cosine",
    mls_raw="MLS, raw κ",
    mls="MLS, tempered",
    rejected_by_kappa="cosine, lowest 20% by κ dropped",
    rejected_by_norm="cosine, lowest 20% by norm dropped",
)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "embed", embed, "student.pth my_faces --out faces.npz")
    add_model(parser)
    add_data(parser)
    add_output(parser, "the .npz file to write")
    parser.add_argument("--no-flip", action="store_true", help="do not fuse with the mirror image")
    parser.add_argument(
        "--keep-raw",
        action="store_true",
        help="also keep the unnormalised embeddings of image and mirror, for score --mirror",
    )
    parser.add_argument("--batch-size", type=positive, help="default: by the device")
    add_launcher(parser)

    parser = add_command(commands, "convert", convert, "ms1mv3_r50/model.pt --out r50.pth")
    parser.add_argument("weights", help="a file, hf://owner/repo/file, or arcface_torch's folder")
    add_output(parser, "the checkpoint to write")
    parser.add_argument("--config", help="for mmpretrain's weights, if they carry none")
    parser.add_argument("--channel-order", choices=["rgb", "bgr"], help="default: the family's")
    parser.add_argument(
        "--mean", type=float, nargs="+", help="one or three, of pixels from 0 to 255"
    )
    parser.add_argument("--std", type=float, nargs="+", help="one or three (default: the family's)")
    sides: Any = dict(type=positive, nargs=2, metavar=("H", "W"))
    parser.add_argument("--crop", **sides, help="the middle of the 112×112 crop to use")
    parser.add_argument("--size", **sides, help="what to resize it to (default: from the shapes)")
    parser.add_argument("--no-classifier", action="store_true", help="leave out the class centres")
    parser.add_argument(
        "--num-classes", type=positive, help="stop unless the shards add up to this"
    )

    parser = add_command(
        commands, "fit-kappa", fit_kappa, "model.onnx my_photos --out with_kappa.pth"
    )
    parser.add_argument("model", help="a checkpoint or .onnx")
    add_data(parser)
    add_output(parser, "the checkpoint to write")
    parser.add_argument(
        "--max-images",
        type=positive,
        default=20_000,
        help="of a larger set (default: %(default)s)",
    )
    add = parser.add_argument
    add("--ignore-labels", action="store_true", help="the folders or labels are not people")
    add("--head", choices=["pooled", "conv"], help="default: pooled")
    add("--epochs", type=positive, default=3, help="of the conv head (default: %(default)s)")
    add("--channels", type=positive, default=48, help="its width (default: %(default)s)")
    add("--seed", type=whole, default=0, help="default: 0")
    parser.add_argument(
        "--estimate-centers",
        action="store_true",
        help="ignore the model's classifier: for data of other people than it was trained on",
    )
    add_launcher(parser)

    parser = add_command(
        commands, "align", align, "b.pth --to a.pth --data my_faces --out b_in_a.pth"
    )
    parser.add_argument("model", help="the checkpoint or .onnx to rotate")
    parser.add_argument("--to", required=True, help="the model whose space it should share")
    add_data(parser, "--data")
    add_output(parser, "the checkpoint to write")
    parser.add_argument(
        "--max-images", type=positive, default=20_000, help="or centres (default: %(default)s)"
    )


def embed(args: argparse.Namespace) -> Result:
    """Write μ and κ of every face to a file."""
    with joined(args):
        settings = dict(given(args, "batch_size", "keep_raw"), flip=not args.no_flip)
        done = apis.embed_to_file(args.model, open_data(args), args.out, **settings)
    skipped = "; skipped {skipped:,}" + " damaged" * (not args.detector)
    skipped *= bool(args.skip_damaged or args.detector)
    return done, ("Wrote {images:,} faces to {out}" + skipped).format(**done) if done else ""


def convert(args: argparse.Namespace) -> Result:
    """Turn another project's weights, or an .onnx, into a checkpoint."""
    flags = {key: getattr(args, key) for key in ("channel_order", "mean", "std", "crop", "size")}
    preprocess = {k: v[0] if len(v) == 1 else v for k, v in flags.items() if v is not None}
    done = apis.convert(
        args.weights, args.out, not args.no_classifier, args.num_classes, preprocess, args.config
    )
    classifier = (
        f"a classifier of {done['classes']:,} people" if done["classes"] else "no classifier"
    )
    parts = [
        f"{key}={pformat(done['model'][key], width=200, sort_dicts=False)},"
        for key in ("type", "base", "backbone", "neck", "preprocess")
        if key in done["model"]
    ]
    found = " ".join([f"Read as {done['family']}, with {classifier}.", *done["notes"]])
    return done, "\n    ".join([f"{found}\nWrote {args.out}. In a config, its model has:", *parts])


def fit_kappa(args: argparse.Namespace) -> Result:
    """Give a finished recogniser its κ, leaving its μ as it is."""
    settings = given(args, "max_images", "estimate_centers", "seed")
    settings.update(given(args, "ignore_labels", "head", "epochs", "channels"))
    with joined(args):
        done = apis.fit_kappa(args.model, open_data(args), args.out, **settings)
    if not done:
        return done, ""
    people, images = (done[key] + done[f"held_out_{key}"] for key in ("people", "images"))
    wrote = (
        f"Wrote {args.out}: κ from {images:,} images, {_CENTERS[done['centers']].format(people)}; "
        f"skipped {done['skipped']:,}.\n"
    ) + "Tempered to {scale:.3g} · κ^{power:.2f}".format(**done["tempering"])
    if not done["eer"]:
        return done, f"{wrote}, by a cautious rule."
    rows = [
        [title, *("-" if eer[key] is None else f"{eer[key]:.2%}" for eer in done["eer"].values())]
        for key, title in _GAINS.items()
    ]
    return done, (
        f"{wrote} on {done['held_out_people']:,} of those, whose EER, while held out, was:\n"
        + table_text(Table([], ["", *done["eer"]], rows))
    )


def align(args: argparse.Namespace) -> Result:
    """Rotate a finished model into another's space, by their classifiers or by --data."""
    done = apis.align(args.model, args.to, args.out, open_data(args), args.max_images)
    text = (
        "Wrote {out}, aligned on {points:,} {basis}. On {basis} left out of the fit, the models "
        "were {degrees_before:.1f}° apart and are now {degrees:.1f}°."
    ) + " Skipped {skipped:,} damaged images." * args.skip_damaged
    return done, text.format(**done)
