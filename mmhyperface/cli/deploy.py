"""The subcommands that put a trained model to work."""

import argparse
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import (
    Result,
    add_command,
    add_data,
    add_model,
    add_output,
    add_similarity,
    given,
    open_data,
    open_photos,
    positive,
)
from mmhyperface.errors import InputError
from mmhyperface.visualization.model_tables import quantisation_text
from mmhyperface.visualization.score_tables import calibration_text

PHOTOS = "images, or folders, lists or packs of them"


def add_inference(parser: argparse.ArgumentParser, photos: str = PHOTOS, count: Any = "+") -> None:
    add_data(parser, "photos", nargs=count, help=photos)
    add_similarity(parser)
    add = parser.add_argument
    add("--members", nargs="+", default=[], metavar="MODEL", help="more models, to fuse by BEA")
    add("--calibration", metavar="FILE", help="default: the one in the checkpoint")
    add("--no-flip", action="store_true", help="do not fuse with the mirror image")
    add("--device", help="default: the best there is")


def open_inferencer(args: argparse.Namespace) -> Any:
    models = [*([args.model] if isinstance(args.model, str) else args.model), *args.members]
    settings = given(args, "device", "detector", "calibration", "similarity")
    return apis.FaceInferencer(models, flip=not args.no_flip, **settings)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "crop", crop, "photos --detector yunet --out crops")
    add_data(parser, "photos", help="an image, or a folder, list or pack of them")
    add_output(parser, "the folder for the crops, as PNG files")
    parser.add_argument("--sheet", metavar="PNG", help="also draw some crops here, to check by eye")

    parser = add_command(commands, "detect", detect, "model.pth party.jpg --json")
    parser.add_argument("model", help="a checkpoint or .onnx")
    add_inference(parser)

    example = "student.pth validation --far 1e-3 --out calibrated.pth"
    parser = add_command(commands, "calibrate", calibrate, example)
    add_model(parser)
    add_data(parser)
    add_output(parser, "a copy of the checkpoint with its calibration, or a .json with that alone")
    add = parser.add_argument
    add("--far", type=float, default=1e-3, help="the false accept rate (default: %(default)s)")
    add("--reject", type=float, default=0.05, help="the share under the κ floor (default: 0.05)")
    add("--max-images", type=positive, default=5000, help="sampled by person (default: 5000)")
    add_similarity(parser)

    parser = add_command(commands, "verify", verify, "calibrated.pth a.jpg b.jpg")
    add_model(parser)
    add_inference(parser, "the two photos", 2)

    parser = add_command(commands, "quality", quality, "calibrated.pth a.jpg more_photos")
    parser.add_argument("model", help="a checkpoint")
    parser.add_argument("--out", metavar="CSV", help="write each photo's name and kappa here")
    add_inference(parser)

    parser = add_command(commands, "audit", audit, "student.pth faces_emore --out audit")
    add_model(parser)
    add_data(parser)
    add_output(parser, "the folder for audit.csv and audit.png")

    parser = add_command(commands, "export", export, "calibrated.pth --out model.onnx")
    parser.add_argument("model", help="a checkpoint, an .onnx or a saved ensemble")
    add_output(parser, "the .onnx file to write")
    add = parser.add_argument
    add("--single-output", action="store_true", help="give κ·μ alone, as insightface needs")
    add("--int8", action="store_true", help="quantise to 8 bits, calibrating on --data")
    add_data(parser, "--data")

    parser = add_command(commands, "publish", publish, "epoch_20.pth --out model.pth")
    parser.add_argument("model", help="a checkpoint")
    add_output(parser, "the checkpoint to write")


def crop(args: argparse.Namespace) -> Result:
    """Cut aligned 112×112 crops out of photos, keeping their folders."""
    done = apis.crop(open_photos(args), args.out, args.landmarks, args.detector, args.sheet)
    text = "Wrote {crops:,} crops to {out}; {0:,} photos failed, and {1:,} showed several faces"
    text += "\nSheet: {sheet}" * bool(args.sheet)
    return done, text.format(len(done["failed"]), len(done["several_faces"]), **done)


def detect(args: argparse.Namespace) -> Result:
    """Find every face in photos, with its box, its landmarks, its μ and its κ."""
    if args.landmarks:
        raise InputError("detect finds the landmarks itself. Leave out --landmarks.")
    faces, lines = [], []
    for face in open_inferencer(args).detect(open_photos(args)):
        faces.append({k: v.tolist() if hasattr(v, "tolist") else v for k, v in face.items()})
        kappa = "-" if face["kappa"] is None else f"{face['kappa']:.4g}"
        box = " ".join(f"{side:.0f}" for side in face["box"])
        lines.append(f"{face['name']}\tbox {box}\tκ {kappa}")
    return dict(faces=faces), "\n".join(lines) or "No face was found."


def calibrate(args: argparse.Namespace) -> Result:
    """Fit a threshold, a probability and a κ floor on faces, labelled or not."""
    settings = given(args, "far", "reject", "max_images", "similarity")
    done = apis.calibrate(args.model, open_data(args), args.out, **settings)
    return dict(done, out=args.out), f"Wrote {args.out}. {calibration_text(done)}"


def verify(args: argparse.Namespace) -> Result:
    """Say whether two photos show one person: same, different or unsure."""
    found = open_inferencer(args).verify(*args.photos, args.landmarks)
    shown = [key for key in ("score", "cosine", "probability") if found[key] is not None]
    figures = [f"{key} {found[key]:.4g}" for key in shown]
    if None not in found["kappa"]:
        figures.append("κ {:.4g} and {:.4g}".format(*found["kappa"]))
    return found, f"{found['decision']}: {found['reason']}\n{', '.join(figures)}".strip()


def quality(args: argparse.Namespace) -> Result:
    """Say whether photos are good enough to decide on."""
    answers, lines = open_inferencer(args).quality(open_photos(args), args.landmarks, args.out), []
    if args.out:
        rated = sum(answer["kappa"] is not None for answer in answers)
        text = f"Wrote {len(answers):,} photos to {args.out}; {len(answers) - rated:,} have no κ."
        return dict(photos=answers, out=args.out), text
    for answer in answers:
        kappa = "-" if answer["kappa"] is None else f"{answer['kappa']:.4g}"
        verdict = "usable" if answer["usable"] else answer["reason"]
        lines.append(f"{answer['name']}\tκ {kappa}\t{verdict}")
    return dict(photos=answers), "\n".join(lines)


def audit(args: argparse.Namespace) -> Result:
    """Rank a training set's images by low κ and by disagreement with their label."""
    done = apis.audit(args.model, open_data(args), args.out)
    return done, (
        "{nearer_another_person:,} of {images:,} images lie nearer another person than their own; "
        "skipped {skipped:,}.\nTable: {table}\nSheet: {sheet}"
    ).format(**done)


def export(args: argparse.Namespace) -> Result:
    """Write a model as ONNX, with the outputs mu and kappa, or with their product."""
    done = apis.export_onnx(args.model, args.out, args.single_output, args.int8, open_data(args))
    if args.int8:
        return done, f"Wrote {args.out}.\n{quantisation_text(done['int8'])}"
    differences = ", ".join(f"{name} by {value:.1e}" for name, value in done["differences"].items())
    return done, f"Wrote {args.out}. It differs from PyTorch in {differences} at most."


def publish(args: argparse.Namespace) -> Result:
    """Strip a checkpoint of its classifier, its training state and its local paths."""
    done = apis.publish(args.model, args.out)
    return done, "Wrote {out}: {bytes:,} bytes, from {bytes_before:,}".format(**done)
