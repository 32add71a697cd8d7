"""Turning scores into decisions: a threshold, a probability and a κ floor."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES, Measured, Rate, person_counts
from mmhyperface.evaluation.stats.verification import Roc, allowed_errors
from mmhyperface.people.pairs import Pairs, all_pairs, enough_pairs
from mmhyperface.scoring.cosines import Vectors, score_pairs
from mmhyperface.structures.calibration import Rule

_FEW_ERRORS = 10
_MOST_PAIRS_OF_A_KIND = 200_000
_BINS = 10


def _logistic(genuine: np.ndarray, impostor: np.ndarray) -> tuple[float, float]:
    """Fit a slope and an intercept, both kinds of pair counting equally."""
    rng = np.random.default_rng(0)
    kinds = [rng.permutation(kind)[:_MOST_PAIRS_OF_A_KIND] for kind in (genuine, impostor)]
    sizes, scores = [len(kind) for kind in kinds], np.concatenate(kinds)
    weights = np.repeat([0.5 / size for size in sizes], sizes)
    # Platt's targets stop short of 0 and 1, so that pairs that separate give a finite slope.
    doubt = 1 / (min(sizes) + 2)
    targets = np.repeat([1 - doubt, 1 / (sizes[1] + 2)], sizes)
    middle, spread = weights @ scores, scores.std() or 1.0
    columns = np.stack([(scores - middle) / spread, np.ones_like(scores)])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logit = values @ columns
        value = weights @ (np.logaddexp(0, logit) - targets * logit)
        return value, columns @ (weights * (expit(logit) - targets))

    slope, intercept = minimize(loss, [1.0, 0.0], jac=True).x
    return float(slope / spread), float(intercept - slope * middle / spread)


def _scored(vectors: Vectors, labels: np.ndarray, far: float) -> tuple[Pairs, np.ndarray]:
    """Score all pairs or, if they are more than enough, those within some groups of people."""
    count = math.ceil(len(labels) ** 2 / 2 / enough_pairs(far))
    group, parts, scores = np.unique(labels, return_inverse=True)[1] % count, [], []
    for rows in (np.flatnonzero(group == number) for number in range(count)):
        pairs = all_pairs(labels[rows])
        scores.append(score_pairs(pairs, *vectors.select(rows)) if len(rows) > 1 else np.zeros(0))
        parts.append(Pairs(rows[pairs.first], rows[pairs.second], pairs.same))
    return Pairs.join(parts), np.concatenate(scores)


def fit_rule(vectors: Vectors, labels: np.ndarray, far: float, reject: float) -> Rule:
    """Set the floor, then the threshold and the probability on the pairs that pass it."""
    floor = None
    if vectors.kappa is not None and reject:
        floor = float(np.sort(vectors.kappa)[int(reject * len(labels))])
        vectors, labels = vectors.select(kept := vectors.kappa >= floor), labels[kept]
    pairs, scores = _scored(vectors, labels, far)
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
    return Rule(point.threshold, *_logistic(scores[pairs.same], scores[~pairs.same]), floor)


def calibration_error(probability: np.ndarray, same: np.ndarray) -> float:
    """The mean gap between probability and outcome over ten bins, both kinds counting equally."""
    weights = np.where(same, 0.5 / same.sum(), 0.5 / (~same).sum())
    bins = (probability * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (probability - same))).sum())


def check_rule(rule: Rule, vectors: Vectors, labels: np.ndarray) -> dict[str, Any]:
    """Measure a rule on other people. Rates of pairs are among those that pass the floor."""
    people = np.unique(labels, return_inverse=True)[1]
    count = int(people.max()) + 1
    kept = np.broadcast_to(rule.accepts(vectors.kappa), len(people))
    pairs = all_pairs(people[kept])
    if pairs.same.all() or not pairs.same.any():
        raise InputError("too few of the held-out faces pass the κ floor. Give more people.")
    scores, sides = (
        score_pairs(pairs, *vectors.select(kept)),
        people[kept][[pairs.first, pairs.second]],
    )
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
