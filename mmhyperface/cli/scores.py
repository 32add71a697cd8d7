"""The subcommands that score stored embeddings, and that make a pair list to score them on."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from mmhyperface.cli.arguments import Result, add_command, add_data, open_data, positive, whole
from mmhyperface.errors import InputError

_IJB = "ijb_pairs", "ijb_galleries", "ijb_probes"
_POOLING = "detector_scores", "use_norm", "pooling", "reduce"
_MEGAFACE = "probe_list", "distractor_list", "probe_noise", "distractor_noise"
_ANALYSIS = "rejection", "outside_scores", "groups", "at_far", "reject_share"
# What each protocol reads. A flag that it would ignore is refused.
_FLAGS = dict(
    pairs=(*_ANALYSIS, "plots", "grid"),
    ijb_templates=(*_IJB, *_POOLING, *_ANALYSIS, "plots"),
    ijba=(*_POOLING, *_ANALYSIS, "plots"),
    megaface=(*_MEGAFACE, "write_features", "algorithm"),
)
PAIR_LISTS = "'image image label' lines, a benchmark's own list, CFP's Split/FP or FF, or a .bin"


def add_analysis(parser: argparse.ArgumentParser, optional_rejection: bool = True) -> None:
    add = parser.add_argument_group("risk control and groups").add_argument
    if optional_rejection:
        add("--rejection", action="store_true", help="the error as images are rejected")
    add("--outside-scores", metavar="FILE", help="also reject by these 'image … score' lines")
    add("--groups", metavar="CSV", help="'image, group' or 'person, group' lines")
    add("--at-far", type=float, metavar="FAR", help="set thresholds here (default: at the EER)")
    add("--reject-share", type=float, metavar="SHARE", help="for groups' κ floor (default: 0.2)")


def from_flags(kind: Any, args: argparse.Namespace, **fixed: Any) -> Any:
    """Build a dataclass from the flags that were given."""
    given = {field.name: getattr(args, field.name, None) for field in fields(kind)}
    return kind(**{key: value for key, value in dict(given, **fixed).items() if value is not None})


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "pairs", pairs, "my_faces --out pairs.txt")
    add_data(parser, skip=False)
    parser.add_argument("--out", required=True, help="the list to write")
    parser.add_argument("--count", type=positive, default=6000, help="at most (default: 6000)")
    parser.add_argument("--seed", type=whole, default=0, help="default: 0")

    parser = add_command(commands, "score", score, "lfw.npz --pairs lfw/pairs.txt")
    parser.add_argument("embeddings", help="an .npz with names, mu and perhaps kappa")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--pairs", metavar="FILE", help=f"{PAIR_LISTS} (default: those of an embedded .bin)")
    add("--ijb-templates", metavar="FILE", help="IJB-B's or IJB-C's face_tid_mid.txt")
    add("--ijba", metavar="DIR", help="IJB-A_11_sets, IJB-A_1N_sets, or the folder with both")
    add("--megaface", metavar="NPZ", help="the distractors; the first file then holds the probes")

    add = parser.add_argument
    add("--similarity", choices=["mls", "cosine", "pfe"], help="default: mls, given a kappa")
    add(
        "--mirror",
        choices=["fused", "add", "none"],
        help="mu as stored (default); or, after embed --keep-raw, the raw embeddings of image "
        "and mirror added, as insightface does, or the image's alone",
    )
    add("--fars", type=float, nargs="+", metavar="FAR", help="default: 1e-1 to 1e-6")
    add(
        "--far-rule",
        choices=["below", "nearest"],
        help="the highest FAR not above the target (default), or insightface's nearest",
    )
    add("--grid", action="store_true", help="for the accuracy by cosine, insightface's thresholds")
    add("--resamples", type=whole, help="of people, for the intervals (default: 200; 0 for none)")
    add("--plots", metavar="DIR", help="draw the ROC, the DET and any rejection curves")
    add_analysis(parser)

    add = parser.add_argument_group("IJB").add_argument
    add("--ijb-pairs", metavar="FILE", help="template_pair_label.txt, for 1:1")
    add("--ijb-galleries", metavar="CSV", nargs="+", help="1N_gallery_*.csv, for 1:N")
    add("--ijb-probes", metavar="CSV", help="1N_probe_mixed.csv, for 1:N")
    add("--pooling", choices=["mean", "fusion"], help="default: mean for cosine, fusion for MLS")
    add("--reduce", choices=["sum", "mean"], help="a template's κ over its media (default: sum)")
    add("--use-norm", action="store_true", help="weigh images by their embedding's norm")
    add("--detector-scores", metavar="FILE", help="weigh them by name_5pts_score.txt")

    add = parser.add_argument_group("MegaFace").add_argument
    add("--probe-list", metavar="JSON", help="the devkit's list (default: all, by folder)")
    add("--distractor-list", metavar="JSON", help="the devkit's list (default: all)")
    add("--probe-noise", metavar="FILE", help="facescrub_noises.txt")
    add("--distractor-noise", metavar="FILE", help="megaface_noises.txt")
    add("--write-features", metavar="DIR", help="also write the devkit's feature files")
    add("--algorithm", metavar="NAME", help="ends those files' names (default: mmhyperface)")


def pairs(args: argparse.Namespace) -> Result:
    """Draw a balanced list of pairs in ten folds from labelled faces."""
    from mmhyperface.evaluation.benchmarks.pairs.lists import draw_pairs

    done = draw_pairs(open_data(args), args.out, args.count, args.seed)
    return done, "Wrote {pairs:,} pairs, half of them of one person, to {out}".format(**done)


def _protocol(args: argparse.Namespace) -> str:
    protocol = next((name for name in _FLAGS if getattr(args, name)), "pairs")
    for owner, flags in _FLAGS.items():
        for flag in flags:
            if flag not in _FLAGS[protocol] and getattr(args, flag) not in (None, False):
                flag, owner = (name.replace("_", "-") for name in (flag, owner))
                raise InputError(f"--{flag} goes with --{owner}. Add that, or leave it out.")
    return protocol


def score(args: argparse.Namespace) -> Result:
    """Score stored embeddings on pairs, on IJB or on MegaFace."""
    from mmhyperface.evaluation.analysis import Analysis
    from mmhyperface.evaluation.benchmarks.ijb import protocol as ijb
    from mmhyperface.evaluation.benchmarks.megaface import protocol as megaface
    from mmhyperface.evaluation.benchmarks.pairs import protocol as pair_list
    from mmhyperface.evaluation.features import Settings
    from mmhyperface.io.embeddings import read_embeddings
    from mmhyperface.visualization.score_tables import score_text

    protocol, embeddings = _protocol(args), read_embeddings(args.embeddings)
    settings, analysis = from_flags(Settings, args).settled(embeddings), from_flags(Analysis, args)
    if args.plots and protocol == "ijb_templates" and not args.ijb_pairs:
        raise InputError("--plots draws 1:1 curves. Add --ijb-pairs.")
    if args.grid and settings.similarity != "cosine":
        raise InputError("--grid holds thresholds for cosines. Add --similarity cosine.")
    names, weights = embeddings.names, args.detector_scores
    if protocol == "pairs":
        listed, source = pair_list.pairs_of(embeddings, args.pairs), args.pairs or args.embeddings
        found = pair_list.score_pair_list(embeddings, listed, source, settings, analysis).result
    elif protocol == "ijba":
        found = ijb.IJBA(names, args.ijba, weights).score(embeddings, settings, analysis)
    elif protocol == "ijb_templates":
        lists = args.ijb_templates, args.ijb_pairs, args.ijb_galleries or (), args.ijb_probes
        found = ijb.IJB(names, *lists, weights).score(embeddings, settings, analysis)
    else:
        distractors = read_embeddings(args.megaface)
        benchmark = megaface.MegaFace(names, distractors.names, *(vars(args)[f] for f in _MEGAFACE))
        found = benchmark.score(embeddings, distractors, settings)
        if args.write_features:
            out, name = Path(args.write_features), args.algorithm or "mmhyperface"
            benchmark.write_features(embeddings, distractors, settings, out, name)
    if args.plots:
        from mmhyperface.visualization.curves import score_figures
        from mmhyperface.visualization.drawing import save_figures

        save_figures(Path(args.plots), score_figures({found["similarity"]: found}))
    return found, score_text(found)
