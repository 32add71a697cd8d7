"""Turning scores into decisions: a threshold, a probability and a κ floor."""

import math
import warnings
from typing import Any

import numpy as np
import torch

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES, Measured, Rate, person_counts
from mmhyperface.evaluation.stats.verification import Roc, allowed_errors
from mmhyperface.people.pairs import Pairs, all_pairs, enough_pairs
from mmhyperface.scoring.logistic import fit_logistic
from mmhyperface.scoring.scorer import Decision, Scorer
from mmhyperface.structures.embedding import FaceEmbedding

_FEW_ERRORS = 10
_MOST_PAIRS_OF_A_KIND = 200_000
_BINS = 10


def _log_odds(genuine: np.ndarray, impostor: np.ndarray) -> tuple[float, float]:
    """Fit a slope and an intercept, on a sample if the pairs are many."""
    rng = np.random.default_rng(0)
    kinds = [rng.permutation(kind)[:_MOST_PAIRS_OF_A_KIND] for kind in (genuine, impostor)]
    sizes, scores = [len(kind) for kind in kinds], torch.from_numpy(np.concatenate(kinds))
    # Platt's targets stop short of 0 and 1, so that pairs that separate give a finite slope.
    doubts, same = (1 / (min(sizes) + 2), 1 / (sizes[1] + 2)), np.repeat([True, False], sizes)
    return fit_logistic(lambda _: scores, same, doubts=doubts, steepest=math.inf)[1:]


def _scored(
    scorer: Scorer, faces: FaceEmbedding, labels: np.ndarray, far: float
) -> tuple[Pairs, np.ndarray]:
    """Score all pairs or, if they are more than enough, those within some groups of people."""
    count = math.ceil(len(labels) ** 2 / 2 / enough_pairs(far))
    group, parts, scores = np.unique(labels, return_inverse=True)[1] % count, [], []
    for rows in (np.flatnonzero(group == number) for number in range(count)):
        pairs = all_pairs(labels[rows])
        scores.append(scorer.pairs(pairs, faces.select(rows)) if len(rows) > 1 else np.zeros(0))
        parts.append(Pairs(rows[pairs.first], rows[pairs.second], pairs.same))
    return Pairs.join(parts), np.concatenate(scores)


def fit_decision(
    scorer: Scorer, faces: FaceEmbedding, labels: np.ndarray, far: float, reject: float
) -> Decision:
    """Set the floor, then the threshold and the probability on the pairs that pass it."""
    floor = None
    if np.ndim(faces.kappa) == 1 and reject:
        floor = float(np.sort(kappa := scorer.tempering(faces.kappa))[int(reject * len(labels))])
        faces, labels = faces.select(kappa >= floor), labels[kappa >= floor]
    pairs, scores = _scored(scorer, faces, labels, far)
    roc = Roc(scores, pairs.same)
    if (point := roc.at_far(far)) is None:
        raise InputError(
            f"{roc.impostors:,} different-person pairs cannot set a FAR of {far:g}. Give more "
            f"people, or ask for a FAR of {min(0.5, _FEW_ERRORS / roc.impostors):.1g} or more."
        )
    if (errors := allowed_errors(far, roc.impostors)) < _FEW_ERRORS:
        message = (
            f"The threshold rests on {errors} false accepts, so it is rough. Give more people."
        )
        warnings.warn(message, InputWarning, stacklevel=1)
    return Decision(point.threshold, *_log_odds(scores[pairs.same], scores[~pairs.same]), floor)


def calibration_error(probability: np.ndarray, same: np.ndarray) -> float:
    """The mean gap between probability and outcome over ten bins, both kinds counting equally."""
    weights = np.where(same, 0.5 / same.sum(), 0.5 / (~same).sum())
    bins = (probability * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (probability - same))).sum())


def check_decision(
    scorer: Scorer, rule: Decision, faces: FaceEmbedding, labels: np.ndarray
) -> dict[str, Any]:
    """Measure a decision on other people. Rates of pairs are among those that pass the floor."""
    people = np.unique(labels, return_inverse=True)[1]
    count = int(people.max()) + 1
    kappa = None if rule.kappa_floor is None else scorer.tempering(faces.kappa)
    kept = np.broadcast_to(rule.accepts(kappa), len(people))
    pairs = all_pairs(people[kept])
    if pairs.same.all() or not pairs.same.any():
        raise InputError("too few of the held-out faces pass the κ floor. Give more people.")
    scores = scorer.pairs(pairs, faces.select(kept))
    sides = people[kept][[pairs.first, pairs.second]]
    matched, probability = scores > rule.threshold, rule.probability(scores)
    same, unsure = pairs.same, ~matched & (probability >= 0.5)
    rates = dict(
        far=Rate(matched[~same], list(sides[:, ~same]), count),
        tar=Rate(matched[same], [sides[0, same]], count),
        unsure_of_same=Rate(unsure[same], [sides[0, same]], count),
        unsure_of_different=Rate(unsure[~same], list(sides[:, ~same]), count),
        rejected=Rate(~kept, [people], count),
    )
    figures = dict(
        people=count,
        images=len(people),
        same_pairs=int(same.sum()),
        different_pairs=int((~same).sum()),
        calibration_error=calibration_error(probability, same),
        **{name: rate(np.ones(count)) for name, rate in rates.items()},
    )
    draws = [{k: rate(own) for k, rate in rates.items()} for own in person_counts(count, RESAMPLES)]
    return Measured(figures, draws).result()


def stranger_threshold(best: np.ndarray, rate: float) -> float | None:
    """The score that a new stranger's best passes with at most this chance; ``None`` if too few.

    One more stranger is as likely to take any of the ``n + 1`` places among these.
    """
    places = allowed_errors(rate, len(best) + 1)
    return float(np.sort(best)[-places]) if places else None
