"""MegaFace: FaceScrub's probes among up to a million distractors."""

from typing import Any

from mmhyperface.evaluation.benchmarks import Benchmark, Option


def _run(probes: Any, analysis: Any, **options: Any) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.megaface.protocol import score_files

    return score_files(probes, **options)


_OPTIONS = [
    Option("probe_list", "the devkit's list (default: all, by folder)", dict(metavar="JSON")),
    Option("distractor_list", "the devkit's list (default: all)", dict(metavar="JSON")),
    Option("probe_noise", "facescrub_noises.txt"),
    Option("distractor_noise", "megaface_noises.txt"),
    Option("write_features", "also write the devkit's feature files", dict(metavar="DIR")),
    Option("algorithm", "ends those files' names (default: mmhyperface)", dict(metavar="NAME")),
]
_DISTRACTORS = Option(
    "megaface", "the distractors; the first file then holds the probes", dict(metavar="NPZ")
)
BENCHMARKS = [Benchmark(_DISTRACTORS, _run, _OPTIONS, has_pairs=False)]
