"""Error against discard (EDC), as face quality is measured: the threshold never moves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import Measured, person_counts
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs

_SHARES = np.arange(200) / 200


class Discarding:
    """Same-person pairs in the order in which they go: by rising quality, ties together."""

    def __init__(self, quality: np.ndarray, wrong: np.ndarray) -> None:
        self._turn, self._wrong = np.unique(quality, return_inverse=True)[1], wrong

    def steps(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of pairs gone before each turn, and the error among those left."""
        weights = np.ones(len(self._wrong)) if weights is None else weights
        pairs, errors = (
            np.bincount(self._turn, own)[::-1].cumsum()[::-1]
            for own in (weights, weights * self._wrong)
        )
        return 1 - pairs / max(pairs[0], 1), errors / pairs.clip(min=1)

    def area(self, limit: float, weights: np.ndarray | None = None) -> float:
        """Each error holds until the next turn. The area is not divided by ``limit``."""
        gone, errors = self.steps(weights)
        return float(np.diff(gone.clip(max=limit), append=limit) @ errors)

    def outline(self) -> list[float]:
        gone, errors = self.steps()
        return errors[np.searchsorted(gone, _SHARES, side="right") - 1].tolist()


def _mistaken(
    pairs: Pairs, scores: np.ndarray, fmr: float, starting_error: float | None
) -> tuple[float, np.ndarray]:
    """Return the lowest score that is a match, and which same-person pairs fall short of it."""
    mated = scores[pairs.same]
    if starting_error is not None:
        threshold = np.quantile(mated, starting_error)
    elif point := Roc(scores, pairs.same).at_far(fmr):
        threshold = np.nextafter(point.threshold, np.inf)
    else:
        raise InputError(
            f"{(~pairs.same).sum():,} different-person pairs cannot set an FMR of {fmr:g}. Give "
            "more pairs, a higher --fmr, or a --starting-error."
        )
    return float(threshold), mated < threshold


def error_against_discard(
    pairs: Pairs,
    scores: np.ndarray,
    qualities: Mapping[str, np.ndarray],
    people: np.ndarray,
    fmr: float = 1e-3,
    limit: float = 0.2,
    starting_error: float | None = None,
    resamples: int = 0,
) -> dict[str, Any]:
    """Measure some qualities of the images. A pair has the lower of its two.

    Returns:
        By quality: ``pauc``, the area up to ``limit``; ``relative``, that over the area of
        discarding at random; and the ``errors`` at each of ``shares``. Resamples of people keep
        the threshold.
    """
    threshold, wrong = _mistaken(pairs, scores, fmr, starting_error)
    mated = pairs.select(pairs.same)
    curves = {
        name: Discarding(np.minimum(quality[mated.first], quality[mated.second]), wrong)
        for name, quality in qualities.items()
    }

    def figures(weights: np.ndarray) -> dict[str, Any]:
        start = float(weights @ wrong / max(weights.sum(), 1))
        areas = {name: curve.area(limit, weights) for name, curve in curves.items()}
        relative = {name: area / (start * limit) if start else None for name, area in areas.items()}
        return dict(starting_error=start, pauc=areas, relative=relative)

    counts = person_counts(int(people.max()) + 1, resamples)
    draws = [figures(own[people[mated.first]]) for own in counts]
    whole = figures(np.ones(len(wrong)))
    start = whole["starting_error"]
    return dict(
        Measured(whole, [draw for draw in draws if draw["starting_error"]]).result(),
        threshold=threshold,
        fmr=fmr if starting_error is None else None,
        limit=limit,
        same_pairs=len(wrong),
        ideal_pauc=(start**2 - max(0, start - limit) ** 2) / 2,
        shares=_SHARES.tolist(),
        errors={name: curve.outline() for name, curve in curves.items()},
    )
