"""MegaFace: FaceScrub's probes among up to a million distractors."""

from pathlib import Path
from typing import Any

from mmhyperface.evaluation.benchmarks import Benchmark, Option


def _run(
    probes: Any,
    settings: Any,
    analysis: Any,
    megaface: Any,
    write_features: str | None = None,
    algorithm: str = "mmhyperface",
    **lists: str,
) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.megaface.protocol import MegaFace
    from mmhyperface.io.embeddings import read_embeddings

    distractors = read_embeddings(megaface)
    benchmark = MegaFace(probes.names, distractors.names, **lists)
    found = benchmark.score(probes, distractors, settings)
    if write_features:
        benchmark.write_features(probes, distractors, settings, Path(write_features), algorithm)
    return found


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
