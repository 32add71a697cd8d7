"""LFW and its kin: pairs of images in ten folds."""

from typing import Any

from mmhyperface.evaluation.benchmarks import Benchmark, Option

PAIR_LISTS = "'image image label' lines, a benchmark's own list, CFP's Split/FP or FF, or a .bin"


def _run(features: Any, analysis: Any, pairs: str | None = None) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.pairs.protocol import score_file

    return score_file(features, analysis, pairs)


_PAIRS = Option("pairs", f"{PAIR_LISTS} (default: those of an embedded .bin)")
_GRID = Option(
    "grid", "for the accuracy by cosine, insightface's thresholds", dict(action="store_true")
)
BENCHMARKS = [Benchmark(_PAIRS, _run, [_GRID])]
