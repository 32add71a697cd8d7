"""The subcommands that make a better model of finished ones, with no config."""

from pprint import pformat
from typing import Any

from mmhyperface import apis
from mmhyperface.cli import arguments as a
from mmhyperface.cli.arguments import Args, Result, call, command, flag
from mmhyperface.cli.launching import joined
from mmhyperface.visualization.model_tables import distillation_text, ensemble_text, kappa_text

_SIDES: Any = dict(type=a.positive, nargs=2, metavar=("H", "W"))
_JOINING = {
    **a.MODELS | a.faces("--data", required=True) | a.FUSION | a.out() | a.LAUNCHER,
    **flag("--val", "labelled faces of other people, to fit on and to judge by"),
    **flag(
        "--space",
        "whose space to keep (default: a finished student's, or the first largest one's)",
        metavar="MODEL",
    ),
}


@command(
    "convert",
    "ms1mv3_r50/model.pt --out r50.pth",
    flag("weights", "a file, hf://owner/repo/file, or arcface_torch's folder") | a.out(),
    flag("--config", "for mmpretrain's weights, if they carry none"),
    flag("--channel-order", "default: the family's", choices=["rgb", "bgr"]),
    flag("--mean", "one or three, of pixels from 0 to 255", type=float, nargs="+"),
    flag("--std", "one or three (default: the family's)", type=float, nargs="+"),
    flag("--crop", "the middle of the 112×112 crop to use", **_SIDES),
    flag("--size", "what to resize it to (default: from the shapes)", **_SIDES),
    flag("--no-classifier", "leave out the class centres", False),
    flag("--num-classes", "stop unless the shards add up to this", type=a.positive),
)
def convert(args: Args) -> Result:
    """Turn another project's weights, or an .onnx, into a checkpoint."""
    flags = {key: getattr(args, key) for key in ("channel_order", "mean", "std", "crop", "size")}
    preprocess = {k: v[0] if len(v) == 1 else v for k, v in flags.items() if v is not None}
    done = call(apis.convert, args, classifier=not args.no_classifier, preprocess=preprocess)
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


@command(
    "fit-kappa",
    "model.onnx my_photos --out with_kappa.pth",
    a.MODEL | a.faces() | a.out() | a.LAUNCHER,
    flag("--max-images", "of a larger set", 20_000),
    flag("--ignore-labels", "the folders or labels are not people", False),
    flag("--estimate-centers", "ignore the model's classifier, which is of other people", False),
    flag("--head", "default: pooled", choices=["pooled", "conv"]),
    flag("--epochs", "of the conv head", 3),
    flag("--channels", "its width", 48),
    flag("--seed", "of the damage, and of who is held out", 0, type=a.whole),
)
def fit_kappa(args: Args) -> Result:
    """Give a finished recogniser its κ, leaving its μ as it is."""
    with joined(args):
        done = call(apis.fit_kappa, args, data=a.open_data(args), detector=None)
    return done, done and kappa_text(done)


@command(
    "align",
    "b.pth --to a.pth --data my_faces --out b_in_a.pth",
    a.MODEL | a.faces("--data") | a.out(),
    flag("--to", "the model whose space it should share", required=True),
    flag("--max-images", "or centres", 20_000),
)
def align(args: Args) -> Result:
    """Rotate a finished model into another's space, by their classifiers or by --data."""
    done = call(apis.align, args, data=a.open_data(args))
    text = (
        "Wrote {out}, aligned on {points:,} {basis}. On {basis} left out of the fit, the models "
        "were {degrees_before:.1f}° apart and are now {degrees:.1f}°."
    ) + " Skipped {skipped:,} damaged images." * args.skip_damaged
    return done, text.format(**done)


@command(
    "ensemble",
    "a.onnx b.pth --data faces --out both.pth",
    _JOINING | flag("--max-images", "of a larger set (default: 10000)", type=a.positive),
)
def ensemble(args: Args) -> Result:
    """Align and weigh finished models of any sizes, and save them as one."""
    with joined(args):
        sets = dict(data=a.open_data(args), val=a.open_other(args, args.val))
        done = call(apis.ensemble, args, models=args.model, **sets)
    return done, done and ensemble_text(done)


@command(
    "distil",
    "a.onnx b.pth --data faces --student small.pth --out student.pth",
    _JOINING | a.AMP | a.CFG_OPTIONS,
    flag(
        "--student",
        "a finished model to start from, or mobilefacenet, edgeface_xxs, edgeface_xs, edgeface_s, "
        "resnet12, iresnet18, iresnet34 or iresnet50",
        required=True,
    ),
    flag("--epochs", "default: 3 for a finished student, or else 20", type=a.positive),
    flag("--work-dir", "for the config, the cache and checkpoints (default: beside --out)"),
)
def distil(args: Args) -> Result:
    """Teach a small model, new or finished, what some others know. It needs no labels."""
    with joined(args):
        given = dict(val=a.open_other(args, args.val), options=a.run_options(args))
        done = call(apis.distil, args, models=args.model, **given)
    return done, done and distillation_text(done)
