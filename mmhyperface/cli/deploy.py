"""The subcommands that put a trained model to work."""

from typing import Any

from mmhyperface import apis
from mmhyperface.cli import arguments as a
from mmhyperface.cli.arguments import Args, Flags, Result, call, command, flag
from mmhyperface.errors import InputError
from mmhyperface.visualization.score_tables import calibration_text


def inference(about: str = "images, or folders, lists or packs of them", count: Any = "+") -> Flags:
    """The photos, and the flags of the inferencer that takes them."""
    return {
        **a.faces("photos", about, nargs=count),
        **flag("--members", "more models, to fuse by BEA", [], nargs="+", metavar="MODEL"),
        **flag("--calibration", "default: the one in the checkpoint", metavar="FILE"),
        **flag("--device", "default: the best there is"),
        **a.SIMILARITY | a.NO_FLIP,
    }


def open_inferencer(args: Args) -> Any:
    models = [*([args.model] if isinstance(args.model, str) else args.model), *args.members]
    return call(apis.FaceInferencer, args, model=models, flip=not args.no_flip)


@command("detect", "model.pth party.jpg --json", a.MODEL, inference())
def detect(args: Args) -> Result:
    """Find every face in photos, with its box, its landmarks, its μ and its κ."""
    if args.landmarks:
        raise InputError("detect finds the landmarks itself. Leave out --landmarks.")
    faces, lines = [], []
    for face in open_inferencer(args).detect(a.open_photos(args)):
        del face["crop"]
        faces.append({k: v.tolist() if hasattr(v, "tolist") else v for k, v in face.items()})
        if face["box"] is not None:
            kappa = "-" if face["kappa"] is None else f"{face['kappa']:.4g}"
            box = " ".join(f"{side:.0f}" for side in face["box"])
            lines.append(f"{face['name']}\tbox {box}\tκ {kappa}")
    return dict(faces=faces), "\n".join(lines) or "No face was found."


@command(
    "calibrate",
    "student.pth validation --far 1e-3 --out calibrated.pth",
    a.MODELS | a.faces() | a.SIMILARITY,
    a.out("a copy of the checkpoint with its calibration, or a .json with that alone"),
    flag("--far", "the false accept rate", 1e-3),
    flag("--reject", "the share under the κ floor", 0.05),
    flag("--max-images", "sampled by person", 5000),
)
def calibrate(args: Args) -> Result:
    """Adapt the scorer to faces, labelled or not, and set a threshold and a κ floor."""
    done = call(apis.calibrate, args, data=a.open_data(args))
    return dict(done, out=args.out), f"Wrote {args.out}. {calibration_text(done)}"


@command(
    "verify",
    "calibrated.pth a.jpg b.jpg",
    a.MODELS,
    inference("two photos, or two folders of one person each", 2),
)
def verify(args: Args) -> Result:
    """Say whether two photos, or two sets, show one person: same, different or unsure."""
    sides = (a.open_photos(args, side) for side in args.photos)
    found = open_inferencer(args).verify(*sides, args.landmarks)
    shown = [key for key in ("score", "cosine", "probability") if found[key] is not None]
    figures = [f"{key} {found[key]:.4g}" for key in shown]
    if None not in found["kappa"]:
        figures.append("κ {:.4g} and {:.4g}".format(*found["kappa"]))
    lines = [f"{found['decision']}: {found['reason']}", ", ".join(figures)]
    lines += (f"Left out: {own['reason']}" for own in found["left_out"] if figures)
    return found, "\n".join(lines).strip()


@command(
    "quality",
    "calibrated.pth a.jpg more_photos",
    a.MODEL | inference(),
    flag("--out", "write each photo's name and kappa here", metavar="CSV"),
)
def quality(args: Args) -> Result:
    """Say whether photos are good enough to decide on."""
    answers, lines = (
        open_inferencer(args).quality(a.open_photos(args), args.landmarks, args.out),
        [],
    )
    if args.out:
        rated = sum(answer["kappa"] is not None for answer in answers)
        text = f"Wrote {len(answers):,} photos to {args.out}; {len(answers) - rated:,} have no κ."
        return dict(photos=answers, out=args.out), text
    for answer in answers:
        kappa = "-" if answer["kappa"] is None else f"{answer['kappa']:.4g}"
        verdict = "usable" if answer["usable"] else answer["reason"]
        lines.append(f"{answer['name']}\tκ {kappa}\t{verdict}")
    return dict(photos=answers), "\n".join(lines)


@command(
    "export",
    "calibrated.pth --out model.onnx",
    a.MODEL | a.out("the .onnx file to write"),
    flag("--single-output", "give κ·μ alone, as insightface needs", False),
    flag("--corrected", "with it: μ as the scorer corrects it, in a space of its own", False),
    flag("--int8", "store the weights in 8 bits", False),
    a.faces("--data", "faces on which to measure what --int8 changes"),
)
def export(args: Args) -> Result:
    """Write a model as ONNX, with the outputs mu and kappa, or with their product."""
    done = call(apis.export_onnx, args, data=a.open_data(args))
    if args.int8:
        text = "Wrote {out}: {bytes:,} bytes, from {float_bytes:,} in float."
        if args.data:
            text += " On {images:,} faces, μ moves by {degrees:.1f}° on average."
        return done, text.format(out=args.out, **done["int8"])
    differences = ", ".join(f"{name} by {value:.1e}" for name, value in done["differences"].items())
    return done, f"Wrote {args.out}. It differs from PyTorch in {differences} at most."


@command("publish", "epoch_20.pth --out model.pth", flag("model", "a checkpoint"), a.out())
def publish(args: Args) -> Result:
    """Strip a checkpoint of its classifier, its training state and its local paths."""
    done = apis.publish(args.model, args.out)
    return done, "Wrote {out}: {bytes:,} bytes, from {bytes_before:,}".format(**done)


@command(
    "group",
    "model.pth photos --detector yunet --out people.csv",
    a.MODEL | a.faces("photos", "images, or folders, lists or packs; or one .npz", nargs="+"),
    a.out("the table to write or to bring up to date; a page goes beside it"),
    flag("--list", "also write a list to train on or to enrol", dest="list_file", metavar="FILE"),
)
def group(args: Args) -> Result:
    """Sort faces by person, without labels. Names and corrections in the table last."""
    stored = any(name.lower().endswith(".npz") for name in args.photos)
    done = call(apis.group, args, photos=args.photos if stored else a.open_photos(args))
    text = "Sorted {faces:,} faces into {people:,} people, and left {alone:,} alone."
    text += " Kept {corrected:,} corrections." * bool(done["corrected"])
    text += " Skipped {skipped:,} images without a usable face." * bool(done["skipped"])
    text += " Kept {absent:,} rows whose photos were not given." * bool(done["absent"])
    text += "\nTable: {out}\nPage: {page}" + "\nList: {list}" * bool(done["list"])
    return done, text.format(**done)
