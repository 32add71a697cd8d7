"""Turning scores into decisions: a threshold, a probability and a κ floor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES, Measured, Rate, person_counts
from mmhyperface.evaluation.stats.verification import allowed_errors
from mmhyperface.people.pairs import Pairs, all_pairs, enough_pairs
from mmhyperface.scoring.logistic import fit_logistic
from mmhyperface.scoring.scorer import Decision, Scorer
from mmhyperface.structures.embedding import FaceEmbedding

_FEWEST_ERRORS = 5
_MOST_PAIRS_OF_A_KIND = 200_000
_BINS = 10
_QUALITIES = "poor", "mixed", "good"
"""Of a pair, by how many of its faces have more than the median κ."""


def _check_support(far: float, people: int, impostors: int) -> None:
    """Many photos of a few people give many pairs, and few trials that are independent."""
    lowest = max(1 / max(1, math.comb(people, 2)), _FEWEST_ERRORS / max(1, impostors))
    if far < lowest:
        step = 10 ** math.floor(math.log10(lowest))
        raise InputError(
            f"{people:,} people, with {impostors:,} different-person pairs to try, cannot set a "
            f"FAR of {far:g}. That needs {math.ceil(0.5 + math.sqrt(2 / far + 0.25)):,} people and "
            f"{math.ceil(_FEWEST_ERRORS / far):,} pairs. Give more, or ask for --far "
            f"{min(0.5, math.ceil(lowest / step) * step):g} or more."
        )


def _decision(scores: np.ndarray, same: np.ndarray, far: float, floor: float | None) -> Decision:
    """Set the threshold; and fit the probability, on a sample if the pairs are many."""
    strangers, rng = scores[~same], np.random.default_rng(0)
    place = len(strangers) - 1 - allowed_errors(far, len(strangers))
    kinds = [rng.permutation(own)[:_MOST_PAIRS_OF_A_KIND] for own in (scores[same], strangers)]
    sizes, sample = [len(kind) for kind in kinds], torch.from_numpy(np.concatenate(kinds))
    middle, spread = float(sample.mean()), max(float(sample.std()), 1e-30)
    columns = torch.stack([(sample - middle) / spread, torch.ones_like(sample)], dim=1)
    doubt = 1 / (min(sizes) + 2)
    slope, bias = fit_logistic(columns, np.repeat([True, False], sizes), doubt=doubt).tolist()
    threshold = float(np.partition(strangers, place)[place])
    return Decision(threshold, slope / spread, bias - slope * middle / spread, floor)


def _scored(
    scorer: Scorer, faces: FaceEmbedding, people: np.ndarray, rows: np.ndarray, far: float
) -> tuple[Pairs, np.ndarray]:
    """Score all pairs of some rows or, if those are more than enough, those within some groups."""
    count, parts, scores = math.ceil(len(rows) ** 2 / enough_pairs(far)), [], []
    group = np.unique(people[rows], return_inverse=True)[1] % max(1, count)
    for own in (rows[group == number] for number in range(max(1, count))):
        pairs = all_pairs(people[own])
        scores.append(scorer.pairs(pairs, faces.select(own)) if len(own) > 1 else np.zeros(0))
        parts.append(Pairs(own[pairs.first], own[pairs.second], pairs.same))
    return Pairs.join(parts), np.concatenate(scores)


def calibration_error(probability: np.ndarray, same: np.ndarray) -> float:
    """The mean gap between probability and outcome over ten bins, both kinds counting equally."""
    weights = np.where(same, 0.5 / same.sum(), 0.5 / (~same).sum())
    bins = (probability * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (probability - same))).sum())


def fit_decision(
    halves: Sequence[tuple[np.ndarray, Scorer]],
    faces: FaceEmbedding,
    labels: np.ndarray,
    far: float,
    reject: float,
) -> dict[str, Any]:
    """Set the floor, then the threshold and the probability on the pairs that pass it.

    Args:
        halves: Two masks that part the people, each with a scorer that has not seen them.
        faces: With raw κ.
        labels: Their people.
        far: The share of different-person pairs that may pass.
        reject: The share of faces that fall under the floor.

    Returns:
        The fields of a ``Decision``; and, as ``held_out``, what each half's own would have done
        on the other. Its rates of pairs are among those that pass the floor.
    """
    people, floor = np.unique(labels, return_inverse=True)[1], None
    kept = good = np.ones(len(people), dtype=bool)
    if has_kappa := np.ndim(faces.kappa) == 1:
        kappa = halves[0][1].tempering(faces.kappa)
        floor = float(np.sort(kappa)[int(reject * len(kappa))]) if reject else None
        kept = kappa >= (floor or 0)
        good = kappa > np.median(kappa[kept])
    parts = [_scored(own, faces, people, np.flatnonzero(half & kept), far) for half, own in halves]
    pairs, scores = Pairs.join([own for own, _ in parts]), np.concatenate([s for _, s in parts])
    same, count = pairs.same, int(people.max()) + 1
    _check_support(far, len(np.unique(people[kept])), int((~same).sum()))
    if any(own.same.all() or not own.same.any() for own, _ in parts):
        raise InputError("too few people have two faces over the κ floor. Give more of each.")
    rules = [_decision(own_scores, own.same, far, floor) for own, own_scores in parts]
    crossed = [(rule, own) for rule, (_, own) in zip(reversed(rules), parts, strict=True)]
    matched = np.concatenate([own > rule.threshold for rule, own in crossed])
    probability = np.concatenate([rule.probability(own) for rule, own in crossed])

    def rate(events: np.ndarray, mates: bool, among: Any = True) -> Rate:
        own = among & (same == mates)
        sides = [people[pairs.first[own]], people[pairs.second[own]]]
        return Rate(events[own], sides[:1] if mates else sides, count)

    unsure = ~matched & (probability >= 0.5)
    rates = dict(
        far=rate(matched, False),
        tar=rate(matched, True),
        unsure_of_same=rate(unsure, True),
        unsure_of_different=rate(unsure, False),
        rejected=Rate(~kept, [people], count),
    )
    quality = good[pairs.first].astype(np.int8) + good[pairs.second]
    for number, name in enumerate(_QUALITIES if has_kappa else ()):
        rates[f"far_{name}"] = rate(matched, False, quality == number)
        rates[f"tar_{name}"] = rate(matched, True, quality == number)
    reached = {name: own(np.ones(count)) for name, own in rates.items()}
    figures = dict(
        people=count,
        images=len(people),
        same_pairs=int(same.sum()),
        different_pairs=int((~same).sum()),
        calibration_error=calibration_error(probability, same),
        **{name: None if math.isnan(value) else value for name, value in reached.items()},
    )
    draws = [{k: own(n) for k, own in rates.items()} for n in person_counts(count, RESAMPLES)]
    rule = _decision(scores, same, far, floor)
    return dict(rule._asdict(), held_out=Measured(figures, draws).result())


def stranger_threshold(best: np.ndarray, people: np.ndarray, rate: float) -> float | None:
    """The score that a new stranger's best passes with at most this chance; ``None`` if too few.

    Each of the ``n`` people counts once, however many photos they have. One more stranger is as
    likely to take any of the ``n + 1`` places among them.
    """
    _, person, sizes = np.unique(people, return_inverse=True, return_counts=True)
    order, places = np.argsort(-best), rate * (len(sizes) + 1) * (1 + 1e-9)
    above = np.r_[0, (1 / sizes[person[order]]).cumsum()[:-1]]
    return float(best[order][above + 1 <= places][-1]) if places >= 1 else None
