"""Risk control: how the error falls as the least confident images are rejected."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.integrate import trapezoid

from mmhyperface.evaluation.stats.bootstrap import Measured, Scored, person_counts
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs, enough_pairs, paired_images
from mmhyperface.progress import tracked

SHARES = tuple(step / 20 for step in range(11))
REJECTED_SHARE = 0.2
"""The point of the curve that summaries give."""
_RANDOM_ORDERS = 5


def _places(pairs: Pairs, confidence: np.ndarray) -> tuple[np.ndarray, int]:
    """Each image's turn to be rejected, from 0, and how many images are paired."""
    images, place = paired_images(pairs), np.zeros(len(confidence), dtype=np.int32)
    place[images[np.argsort(confidence[images], kind="stable")]] = np.arange(len(images))
    return place, len(images)


def accepted_images(pairs: Pairs, confidence: np.ndarray, share: float) -> np.ndarray:
    """Mark the paired images that are left when the least confident ``share`` is rejected."""
    place, count = _places(pairs, confidence)
    return place >= round(share * count)


def surviving_pairs(pairs: Pairs, confidence: np.ndarray, share: float) -> np.ndarray:
    """Mark the pairs whose images are both accepted."""
    accepted = accepted_images(pairs, confidence, share)
    return accepted[pairs.first] & accepted[pairs.second]


def error_of(scores: np.ndarray, same: np.ndarray, far: float | None = None) -> float | None:
    """The EER or, given a FAR, the false rejects at it; ``None`` if the pairs are too few."""
    if same.all() or not same.any():
        return None
    if far is None:
        return Roc(scores, same).eer()
    point = Roc(scores, same).at_far(far)
    return None if point is None else 1 - point.tar


def _oracle_confidence(scored: Scored, far: float | None) -> np.ndarray:
    """Rank images knowing the answers: first those whose pairs are most often wrong.

    It is greedy, so it shows what is within reach rather than a strict bound.
    """
    pairs, scores, size = scored.pairs, scored.scores, len(scored.people)
    roc = Roc(scores, pairs.same)
    wrong = (scores > roc.working_threshold(far)[0]) != pairs.same
    weight = np.where(pairs.same, 1 / roc.genuine, 1 / roc.impostors)
    sides = pairs.first, pairs.second
    exposure = sum(np.bincount(side, weight, size) for side in sides) + 1e-30
    rate: Any = sum(np.bincount(side, weight * wrong, size) for side in sides) / exposure
    # One rejection removes a pair, so only the image that is more often wrong is charged.
    culprit = np.where(rate[pairs.first] >= rate[pairs.second], *sides)
    return -np.bincount(culprit, weight * wrong, size) / exposure


def _curve(errors: np.ndarray) -> dict[str, Any]:
    whole = np.isfinite(errors).all()
    return dict(
        errors=[float(error) if np.isfinite(error) else None for error in errors],
        area=float(trapezoid(errors, SHARES) / SHARES[-1]) if whole else None,
    )


def rejection_curve(
    scored: Scored, confidence: np.ndarray, far: float | None = None, resamples: int = 0
) -> Measured:
    """Measure the ``errors`` at each of ``SHARES``, and their mean over them, the ``area``.

    The threshold is set anew at each share, and every resample rejects the same images. The area
    is ``None`` if too few pairs are left to measure the whole curve. ``same_pairs`` counts those of
    one person that are left.
    """
    pairs, scores, _ = scored
    place, count = _places(pairs, confidence)
    turn = np.minimum(place[pairs.first], place[pairs.second])
    errors = np.full((1 + resamples, len(SHARES)), np.nan)
    cuts = [round(share * count) for share in SHARES]
    for column, cut in enumerate(tracked(cuts, "Rejecting", "share")):
        left = turn >= cut
        if (error := error_of(scores[left], pairs.same[left], far)) is None:
            break
        errors[0, column] = error
        if not resamples:
            continue
        weighted = scored.select(left).weighted()
        for row, counts in enumerate(person_counts(scored.population, resamples), 1):
            curve = weighted.curve(*weighted.weights(counts))
            errors[row, column] = curve.eer() if far is None else 1 - curve.tar_at_far(far)
    areas = trapezoid(errors[1:], SHARES) / SHARES[-1]
    same_pairs = (turn[pairs.same, None] >= cuts).sum(axis=0).tolist()
    return Measured(
        dict(_curve(errors[0]), same_pairs=same_pairs), [dict(area=area) for area in areas.tolist()]
    )


def rejection_curves(
    scored: Scored, confidences: Mapping[str, np.ndarray], far: float | None, resamples: int
) -> dict[str, Any]:
    """Measure a curve for each confidence, and for ``random`` and the ``oracle``.

    Of more different-person pairs than ``enough_pairs``, a seeded sample stands for all.
    """
    same = scored.pairs.same
    if (share := enough_pairs(far) / max(1, int((~same).sum()))) < 1:
        drawn = np.random.default_rng(0).random(len(same), np.float32) < share
        scored = scored.select(same | drawn)

    def errors(confidence: np.ndarray) -> np.ndarray:
        return np.array(rejection_curve(scored, confidence, far).figures["errors"], dtype=float)

    curves = {k: rejection_curve(scored, c, far, resamples) for k, c in confidences.items()}
    orders = np.random.default_rng(0).random((_RANDOM_ORDERS, len(scored.people)))
    curves["random"] = Measured(_curve(np.mean([errors(order) for order in orders], axis=0)), [])
    # The oracle keeps its lowest error so far, also once too few pairs are left.
    best = np.fmin.accumulate(errors(_oracle_confidence(scored, far)))
    curves["oracle"] = Measured(_curve(best), [])
    results = {name: curve.result() for name, curve in curves.items()}
    return dict(error="eer" if far is None else "frr", far=far, shares=SHARES, ranked_by=results)
