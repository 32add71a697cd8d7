"""Comparing methods that were each trained with some seeds and scored on the same people."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmhyperface.evaluation.stats.bootstrap import interval

Run = Mapping[str, Mapping[str, Any]]
"""By figure: its ``value``, and its ``draws`` over resamples of people that all runs share."""


def _draws(runs: Sequence[Run], figure: str, stream: int) -> np.ndarray:
    """Average each resample of people over a resample of the seeds."""
    table = np.array([run[figure]["draws"] for run in runs], dtype=float)
    seeds = np.random.default_rng(stream).integers(len(runs), size=table.shape)
    return np.take_along_axis(table, seeds, axis=0).mean(axis=0)


def _has(runs: Sequence[Run], figure: str) -> bool:
    return all(figure in run for run in runs)


def _mean(runs: Sequence[Run], figure: str) -> float:
    return float(np.mean([run[figure]["value"] for run in runs]))


def _difference(figure: str, mean: float, draws: np.ndarray) -> dict[str, Any]:
    span, verdict = interval(*draws), "tie"
    if span and (span[0] > 0 or span[1] < 0):
        verdict = "better" if (span[0] > 0) == ("tar" in figure) else "worse"
    return dict(mean=mean, interval=span, verdict=verdict)


def compare_runs(runs: Sequence[Run], reference: Sequence[Run]) -> dict[str, dict[str, Any]]:
    """Give each figure's mean over seeds, its interval, and its ``difference`` from a reference.

    A figure by MLS also gets its difference ``from_cosine``, seed by seed. The verdict is a
    ``tie`` if a difference's interval holds 0. Higher is better only for TARs.
    """
    found = {}
    for figure in (figure for figure in runs[0] if _has(runs, figure)):
        mean, draws = _mean(runs, figure), _draws(runs, figure, 0)
        values = [run[figure]["value"] for run in runs]
        found[figure] = own = dict(mean=mean, seeds=values, interval=interval(*draws))
        if runs is not reference and _has(reference, figure):
            gap = mean - _mean(reference, figure), draws - _draws(reference, figure, 1)
            own["difference"] = _difference(figure, *gap)
        if figure != (cosine := "cosine/" + figure.partition("/")[2]) and _has(runs, cosine):
            gap = mean - _mean(runs, cosine), draws - _draws(runs, cosine, 0)
            own["from_cosine"] = _difference(figure, *gap)
    return found
