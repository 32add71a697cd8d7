"""Error against discard (EDC), as face quality is measured: the threshold never moves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import Measured, Scored, person_counts
from mmhyperface.evaluation.stats.verification import Roc

_SHARES = np.arange(200) / 200


class _Discarding:
    """Same-person pairs in the order in which they go: by rising quality, ties together."""

    def __init__(self, quality: np.ndarray, wrong: np.ndarray) -> None:
        self._turn, self._wrong = np.unique(quality, return_inverse=True)[1], wrong

    def steps(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of pairs discarded before each step, and the error of the rest."""
        pairs, errors = (
            np.bincount(self._turn, own)[::-1].cumsum()[::-1]
            for own in (weights, weights * self._wrong)
        )
        return 1 - pairs / max(pairs[0], 1), errors / pairs.clip(min=1)

    def area(self, limit: float, weights: np.ndarray) -> float:
        """Each error holds until the next step. The area is not divided by ``limit``."""
        gone, errors = self.steps(weights)
        return float(np.diff(gone.clip(max=limit), append=limit) @ errors)

    def outline(self) -> list[float]:
        gone, errors = self.steps(np.ones(len(self._wrong)))
        return errors[np.searchsorted(gone, _SHARES, side="right") - 1].tolist()


def error_against_discard(
    scored: Scored,
    qualities: Mapping[str, np.ndarray],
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
    pairs, scores, people = scored
    # The threshold is the lowest score that is a match.
    if starting_error is not None:
        threshold = float(np.quantile(scores[pairs.same], starting_error))
    elif point := Roc(scores, pairs.same).at_far(fmr):
        threshold = float(np.nextafter(point.threshold, np.inf))
    else:
        raise InputError(
            f"{(~pairs.same).sum():,} different-person pairs cannot set an FMR of {fmr:g}. Give "
            "more pairs, a higher --fmr, or a --starting-error."
        )
    mated, wrong = pairs.select(pairs.same), scores[pairs.same] < threshold
    curves = {
        name: _Discarding(np.minimum(quality[mated.first], quality[mated.second]), wrong)
        for name, quality in qualities.items()
    }

    def figures(weights: np.ndarray) -> dict[str, Any]:
        start = float(weights @ wrong / max(weights.sum(), 1))
        areas = {name: curve.area(limit, weights) for name, curve in curves.items()}
        relative = {name: area / (start * limit) if start else None for name, area in areas.items()}
        return dict(starting_error=start, pauc=areas, relative=relative)

    counts = person_counts(scored.population, resamples)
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
