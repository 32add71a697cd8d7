"""IJB-A, IJB-B and IJB-C: templates, compared 1:1 and searched 1:N."""

from typing import Any

from mmhyperface.evaluation.benchmarks import Benchmark, Option


def _run(features: Any, analysis: Any, **options: Any) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.ijb.protocol import IJB

    lists = {name.removeprefix("ijb_"): value for name, value in options.items()}
    return IJB(features.embeddings.names, **lists).score(features, analysis)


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
BENCHMARKS = [Benchmark(_TEMPLATES, _run, _LISTS + _POOLING), Benchmark(_SPLITS, _run, _POOLING)]
