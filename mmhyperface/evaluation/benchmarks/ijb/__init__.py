"""IJB-A, IJB-B and IJB-C: templates, compared 1:1 and searched 1:N."""

from typing import Any

from mmhyperface.evaluation.benchmarks import Benchmark, Option


def _run(
    embeddings: Any,
    settings: Any,
    analysis: Any,
    ijb_templates: str,
    ijb_pairs: str | None = None,
    ijb_galleries: Any = (),
    ijb_probes: str | None = None,
    detector_scores: str | None = None,
) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.ijb.protocol import IJB

    lists = ijb_templates, ijb_pairs, ijb_galleries, ijb_probes, detector_scores
    return IJB(embeddings.names, *lists).score(embeddings, settings, analysis)


def _run_splits(
    embeddings: Any, settings: Any, analysis: Any, ijba: str, detector_scores: str | None = None
) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.ijb.protocol import IJBA

    return IJBA(embeddings.names, ijba, detector_scores).score(embeddings, settings, analysis)


_LISTS = [
    Option("ijb_pairs", "template_pair_label.txt, for 1:1"),
    Option("ijb_galleries", "1N_gallery_*.csv, for 1:N", dict(metavar="CSV", nargs="+")),
    Option("ijb_probes", "1N_probe_mixed.csv, for 1:N", dict(metavar="CSV")),
]
_POOLING = [
    Option(
        "pooling", "default: mean for the cosine, else fusion", dict(choices=["mean", "fusion"])
    ),
    Option("reduce", "a template's κ over its media (default: sum)", dict(choices=["sum", "mean"])),
    Option("use_norm", "weigh images by their embedding's norm", dict(action="store_true")),
    Option("detector_scores", "weigh them by name_5pts_score.txt"),
]
_TEMPLATES = Option("ijb_templates", "IJB-B's or IJB-C's face_tid_mid.txt")
_SPLITS = Option(
    "ijba", "IJB-A_11_sets, IJB-A_1N_sets, or the folder with both", dict(metavar="DIR")
)
BENCHMARKS = [
    Benchmark(_TEMPLATES, _run, _LISTS + _POOLING),
    Benchmark(_SPLITS, _run_splits, _POOLING),
]
