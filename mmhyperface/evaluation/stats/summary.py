"""The usual figures of a set of scored pairs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.evaluation.stats.bootstrap import (
    RESAMPLES,
    Measured,
    WeightedPairs,
    person_counts,
    share,
)
from mmhyperface.evaluation.stats.verification import Roc, judge_folds
from mmhyperface.people.pairs import Pairs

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
    pairs: Pairs,
    scores: np.ndarray,
    people: np.ndarray,
    reading: Reading,
    folds: bool = True,
    population: int | None = None,
) -> Measured:
    """Measure the EER, the TAR at each FAR and, with ``folds``, the ten-fold accuracy.

    Args:
        pairs: Of images or of templates.
        scores: One a pair.
        people: The person in each image or template, numbered from 0.
        reading: Where and how to read the ROC.
        folds: Whether the order of the pairs gives folds.
        population: The people to draw from, if other splits hold more of them.
    """
    roc = Roc(scores, pairs.same)
    figures: dict[str, Any] = dict(pairs=len(scores), same_pairs=roc.genuine)
    if judged := judge_folds(scores, pairs.same, pairs.exhaustive, reading.grid) if folds else None:
        accuracies = judged.accuracies
        figures.update(accuracy=float(accuracies.mean()), accuracy_std=float(accuracies.std()))
    figures.update(eer=roc.eer(), **read_roc(roc, reading), roc=roc.outline())
    if not reading.resamples:
        return Measured(figures, [])
    people = people.astype(np.int32)
    weighted, draws = (
        WeightedPairs(scores, pairs.same, people[pairs.first], people[pairs.second]),
        [],
    )
    right = [judged.right[kind] for kind in (weighted.genuine, weighted.impostor)] if judged else []
    same_share = 0.5 if pairs.exhaustive else roc.genuine / len(scores)
    for counts in person_counts(population or int(people.max()) + 1, reading.resamples):
        weights = weighted.weights(counts)
        curve = weighted.curve(*weights)
        draws.append(dict(eer=curve.eer(), tar_at_far=resampled_tars(curve, figures, reading)))
        if judged:
            genuine, impostor = map(share, right, weights)
            draws[-1]["accuracy"] = same_share * genuine + (1 - same_share) * impostor
    return Measured(figures, draws)
