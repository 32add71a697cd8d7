"""The subcommands that embed faces and measure a model."""

from mmhyperface import apis
from mmhyperface.cli import arguments as a
from mmhyperface.cli.arguments import Args, Flags, Result, call, command, flag
from mmhyperface.cli.launching import joined
from mmhyperface.evaluation.benchmarks import all_benchmarks
from mmhyperface.evaluation.benchmarks.pairs import PAIR_LISTS
from mmhyperface.visualization.score_tables import score_text, uncertainty_text

_ANALYSIS = {
    **flag("--outside-scores", "also rank by these 'image score …' lines", action="append"),
    **flag("--edc", "the error against discard, and its area (pAUC)", False),
    **flag("--fmr", "where its threshold is fixed (default: 1e-3)", type=float),
    **flag("--starting-error", "fix it at this error instead", type=float, metavar="FNMR"),
    **flag("--limit", "the share of pairs for its area (default: 0.2)", type=float),
    **flag("--groups", "'image, group' or 'person, group' lines", metavar="CSV"),
    **flag("--at-far", "set thresholds here (default: at the EER)", type=float, metavar="FAR"),
    **flag("--reject-share", "for groups' κ floor (default: 0.2)", type=float, metavar="SHARE"),
}
_RISK = {name: dict(own, group="risk control and groups") for name, own in _ANALYSIS.items()}


def _benchmark_flags() -> Flags:
    found: Flags = {}
    for name, benchmark in all_benchmarks().items():
        for option in (benchmark.chosen_by, *benchmark.options):
            own = dict(option.parsing, help=option.help, group=f"--{name.replace('_', '-')}")
            found.setdefault("--" + option.name.replace("_", "-"), own)
    return found


@command(
    "embed",
    "student.pth my_faces --out faces.npz",
    a.MODELS | a.faces() | a.out("the .npz file to write") | a.NO_FLIP | a.LAUNCHER,
    a.ALL_FACES,
    flag("--keep-raw", "also keep image and mirror apart, for score --mirror", False),
    flag("--batch-size", "default: by the device", type=a.positive),
)
def embed(args: Args) -> Result:
    """Write μ and κ of every face to a file."""
    with joined(args):
        done = call(apis.embed_to_file, args, data=a.open_data(args), flip=not args.no_flip)
    skipped = "; skipped {skipped:,}" + " damaged" * (not args.detector)
    skipped *= bool(args.skip_damaged or args.detector)
    return done, done and ("Wrote {images:,} faces to {out}" + skipped).format(**done)


@command(
    "score",
    "lfw.npz --pairs lfw/pairs.txt",
    flag("embeddings", "an .npz with names, mu and perhaps kappa") | a.SIMILARITY,
    flag(
        "--mirror",
        "mu as stored (default); or, after embed --keep-raw, the raw embeddings of image and "
        "mirror added, as insightface does, or the image's alone",
        choices=["fused", "add", "none"],
    ),
    flag("--fars", "default: 1e-1 to 1e-6", type=float, nargs="+", metavar="FAR"),
    flag("--far-rule", "default: below; insightface's is nearest", choices=["below", "nearest"]),
    flag("--resamples", "of people, for the intervals (default: 200; 0 for none)", type=a.whole),
    flag("--plots", "draw the ROC, the DET and any rejection and discard curves", metavar="DIR"),
    flag("--rejection", "the error as images are rejected", False) | _RISK | _benchmark_flags(),
)
def score(args: Args) -> Result:
    """Score stored embeddings on pairs, on IJB or on MegaFace."""
    options = {
        k: own for k, own in vars(args).items() if k not in ("run", "json", "custom_imports")
    }
    return (found := apis.score(**options)), score_text(found)


@command(
    "uncertainty",
    "a.pth b.pth my_faces --out u.csv",
    flag("model", "the members: two checkpoints or more", nargs="+") | a.faces(),
    a.out("the CSV file to write, one line an image"),
    flag("--samples", "for each image", 100_000),
    flag("--non-faces", "measure how well each column tells these from faces", metavar="DATA"),
)
def uncertainty(args: Args) -> Result:
    """Split an ensemble's uncertainty about each image into its parts."""
    done = call(apis.uncertainty, args, members=args.model, data=a.open_data(args))
    return done, uncertainty_text(done)


@command(
    "report",
    "student.pth my_faces --teachers a.pth b.pth --logs work_dirs/run --out report",
    a.MODELS | a.faces() | a.out("the folder for report.html, report.json and figures/") | _RISK,
    flag("--pairs", f"{PAIR_LISTS} (default: all pairs)", metavar="FILE"),
    flag("--max-images", "for all pairs", 3000),
    flag("--teachers", "the model's ensemble", [], nargs="+", metavar="MODEL"),
    flag("--train-data", "show the softmax of the teachers' own classifier", metavar="DATA"),
    flag("--logs", "work folders, for the loss curves", [], nargs="+", metavar="DIR"),
    flag("--tensorboard", "also send the figures to OUT/tensorboard", False),
)
def report(args: Args) -> Result:
    """Draw a model's errors, and what its κ knows, on one page."""
    names = (name[2:].replace("-", "_") for name in _ANALYSIS)
    analysis = {name: own for name in names if (own := getattr(args, name)) is not None}
    sets = dict(data=a.open_data(args), train_data=a.open_other(args, args.train_data))
    done = call(apis.report, args, analysis=analysis, **sets)
    return done, f"Wrote {done['page']}, with {len(done['figures'])} figures"
