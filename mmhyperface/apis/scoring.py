"""Scoring stored embeddings on a benchmark."""

import os
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks import Benchmark, all_benchmarks
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.io.embeddings import read_embeddings

_SETTINGS, _ANALYSIS = ({field.name for field in fields(kind)} for kind in (Settings, Analysis))


def _read_by(benchmark: Benchmark) -> set[str]:
    own = {option.name for option in (benchmark.chosen_by, *benchmark.options)}
    return own | {*_ANALYSIS, "plots"} if benchmark.has_pairs else own


def _choose(given: Mapping[str, Any]) -> Benchmark:
    """Find the benchmark that the options ask for, and refuse those that it would ignore."""
    benchmarks = all_benchmarks()
    benchmarks = {"pairs": benchmarks.pop("pairs"), **benchmarks}
    chosen = benchmarks[next((name for name in benchmarks if name in given), "pairs")]
    owners = {key: name for name in reversed(benchmarks) for key in _read_by(benchmarks[name])}
    for key in sorted(given.keys() - _read_by(chosen) - (_SETTINGS - owners.keys())):
        if key in benchmarks:
            raise InputError(f"{key} and {chosen.chosen_by.name} are two benchmarks. Give one.")
        if key not in owners:
            near = get_close_matches(key, [*owners, *_SETTINGS], 1, 0)[0]
            raise InputError(f"score has no option {key}. Did you mean {near}?")
        flag, owner = (name.replace("_", "-") for name in (key, owners[key]))
        raise InputError(f"--{flag} goes with --{owner}. Add that, or leave it out.")
    return chosen


def score(embeddings: str | Path | Mapping[str, Any], **options: Any) -> dict[str, Any]:
    """Score embeddings on pairs, on IJB or on MegaFace. No model is needed.

    Args:
        embeddings: An ``.npz``, or the arrays that ``embed`` returns.
        **options: The flags of ``mmhyperface score``, with underscores. ``pairs``,
            ``ijb_templates``, ``ijba`` or ``megaface`` chooses the benchmark. ``similarity``
            may also be a scorer's config.

    Returns:
        The figures, from 0 to 1, with their ``intervals`` and the ``settings`` that decided them.

    Example:
        >>> score("lfw.npz", pairs="lfw/pairs.txt", similarity="cosine")["accuracy"]
    """
    given = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in options.items()
        if value is not None and value is not False
    }
    benchmark, plots = _choose(given), given.pop("plots", None)
    settings, analysis = (
        {k: given.pop(k) for k in keys & given.keys()} for keys in (_SETTINGS, _ANALYSIS)
    )
    features = Features(read_embeddings(embeddings), Settings(**settings))
    found = benchmark.run(features, Analysis(**analysis), **given)
    if plots:
        from mmhyperface.visualization.curves import score_figures
        from mmhyperface.visualization.drawing import save_figures

        if not (figures := score_figures({found["similarity"]: found})):
            raise InputError("--plots draws 1:1 curves. Add the benchmark's pairs.")
        save_figures(Path(plots), figures)
    return found
