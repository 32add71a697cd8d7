"""The usual figures, with their resamples: of scored pairs, and of two kinds of image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.evaluation.stats.bootstrap import RESAMPLES, Measured, Scored, person_counts, share
from mmhyperface.evaluation.stats.verification import Roc, judge_folds

FARS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


class Reading(NamedTuple):
    """Where and how to read a ROC, and how often to resample it."""

    fars: Sequence[float] = FARS
    far_rule: str = "below"
    resamples: int = RESAMPLES
    grid: bool = False


def far_label(far: float) -> str:
    """Spell a FAR as in ``1e-04`` or ``2.5e-03``."""
    return np.format_float_scientific(far, trim="-", exp_digits=2)


def read_roc(roc: Roc, reading: Reading) -> dict[str, Any]:
    """Return the TAR, the FAR reached and the threshold; ``None`` where the pairs are too few."""
    points = {far_label(far): roc.at_far(far, reading.far_rule) for far in reading.fars}
    return {
        key: {label: point and point[column] for label, point in points.items()}
        for column, key in enumerate(("tar_at_far", "far_reached", "thresholds"))
    }


def resampled_tars(curve: Any, figures: dict[str, Any], reading: Reading) -> dict[str, Any]:
    """Read a resample's curve where ``read_roc`` could measure."""
    tars = {}
    for far in reading.fars:
        reached = figures["far_reached"][far_label(far)]
        target = reached if reading.far_rule == "nearest" else far
        tars[far_label(far)] = None if reached is None else curve.tar_at_far(target)
    return tars


def verify_pairs(
    scored: Scored, reading: Reading, folds: bool = False, population: int | None = None
) -> Measured:
    """Measure the EER, the TAR at each FAR and, if the pairs' order gives ``folds``, the accuracy.

    ``population`` counts the people to draw from, if other splits hold more of them.
    """
    pairs, scores, _ = scored
    roc = Roc(scores, pairs.same)
    figures: dict[str, Any] = dict(pairs=len(scores), same_pairs=roc.genuine)
    if folds:
        accuracies, right = judge_folds(scores, pairs.same, pairs.exhaustive, reading.grid)
        figures.update(accuracy=float(accuracies.mean()), accuracy_std=float(accuracies.std()))
    figures.update(eer=roc.eer(), **read_roc(roc, reading), roc=roc.outline())
    if not reading.resamples:
        return Measured(figures, [])
    weighted, draws = scored.weighted(), []
    kinds = [right[weighted.genuine], right[weighted.impostor]] if folds else []
    same_share = 0.5 if pairs.exhaustive else roc.genuine / len(scores)
    for counts in person_counts(population or scored.population, reading.resamples):
        weights = weighted.weights(counts)
        curve = weighted.curve(*weights)
        draws.append(dict(eer=curve.eer(), tar_at_far=resampled_tars(curve, figures, reading)))
        if folds:
            genuine, impostor = map(share, kinds, weights)
            draws[-1]["accuracy"] = same_share * genuine + (1 - same_share) * impostor
    return Measured(figures, draws)


def auroc(
    high: np.ndarray, low: np.ndarray, high_units: np.ndarray, low_units: np.ndarray
) -> dict[str, Any]:
    """The chance that one of ``high`` lies above one of ``low``, ties counting half.

    The units number each value's person or photograph from 0, and are resampled for the interval.
    """
    order, first = np.argsort(low), int(high_units.max()) + 1
    under, up_to = (np.searchsorted(low[order], high, side) for side in ("left", "right"))

    def measure(counts: np.ndarray) -> dict[str, float]:
        weight = np.r_[0, counts[first + low_units[order]].cumsum()]
        beaten = (weight[under] + weight[up_to]) / (2 * weight[-1] or np.nan)
        return dict(auroc=share(beaten, counts[high_units]))

    units = first + int(low_units.max()) + 1
    draws = [measure(counts) for counts in person_counts(units, RESAMPLES)]
    return Measured(measure(np.ones(units)), draws).result()
