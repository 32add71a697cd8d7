"""LFW and its kin: pairs of images in ten folds."""

from typing import Any

from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks import Benchmark, Option

PAIR_LISTS = "'image image label' lines, a benchmark's own list, CFP's Split/FP or FF, or a .bin"


def _run(embeddings: Any, settings: Any, analysis: Any, pairs: str | None = None) -> dict[str, Any]:
    from mmhyperface.evaluation.benchmarks.pairs.protocol import pairs_of, score_pair_list

    if settings.grid and settings.name != "cosine":
        raise InputError("--grid holds thresholds for cosines. Add --similarity cosine.")
    listed, source = pairs_of(embeddings, pairs), pairs or embeddings.source
    return score_pair_list(embeddings, listed, source, settings, analysis).result


_PAIRS = Option("pairs", f"{PAIR_LISTS} (default: those of an embedded .bin)")
_GRID = Option(
    "grid", "for the accuracy by cosine, insightface's thresholds", dict(action="store_true")
)
BENCHMARKS = [Benchmark(_PAIRS, _run, [_GRID])]
