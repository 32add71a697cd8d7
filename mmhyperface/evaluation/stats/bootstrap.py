"""Intervals from resampling people, since pairs that share a person are not independent.

A same-person pair counts as often as its person is drawn, and a different-person pair as the
product of its two people's counts. Where few pairs share anybody, that errs on the wide side.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mmhyperface.evaluation.stats.verification import equal_error
from mmhyperface.people.pairs import Pairs
from mmhyperface.progress import tracked

RESAMPLES = 200
LEVEL = 0.95
_EXACT_IMPOSTORS = 100_000


def person_counts(people: int, resamples: int) -> Iterator[np.ndarray]:
    """Yield how often each person is drawn. Every call draws the same, so figures are paired."""
    rng = np.random.default_rng(0)
    for _ in tracked(range(resamples), "Resampling", "draw"):
        yield np.bincount(rng.integers(people, size=people), minlength=people).astype(float)


def _apply(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to the matching leaves of nested dictionaries."""
    if isinstance(trees[0], dict):
        return {key: _apply(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return None if any(tree is None for tree in trees) else function(*trees)


def interval(*draws: float) -> list[float] | None:
    sound = [draw for draw in draws if np.isfinite(draw)]
    return np.quantile(sound, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist() if sound else None


class Measured(NamedTuple):
    """Nested figures, and the main ones again for each resample (NaN where it gives none)."""

    figures: dict[str, Any]
    draws: list[dict[str, Any]]

    def result(self) -> dict[str, Any]:
        """Return the figures with their ``intervals``, nested in the same way."""
        return dict(self.figures, intervals=_apply(interval, *self.draws) if self.draws else {})


def average(parts: Sequence[Measured], keys: Sequence[str], weights: Any = None) -> Measured:
    """Average some figures of splits or galleries that were resampled alike."""

    def mean(*whole: Any) -> Any:
        trees = ({key: tree[key] for key in keys if key in tree} for tree in whole)
        return _apply(lambda *values: float(np.average(values, weights=weights)), *trees)

    draws = [mean(*draw) for draw in zip(*(part.draws for part in parts), strict=True)]
    return Measured(mean(*(part.figures for part in parts)), draws)


def share(values: np.ndarray, weights: np.ndarray) -> float:
    """A weighted mean; NaN if a resample left no weight."""
    return float(weights @ values / total) if (total := weights.sum()) else np.nan


class Rate:
    """Events and trials, added up by person or by pair of people, ready to be resampled."""

    def __init__(self, events: np.ndarray, sides: Sequence[np.ndarray], people: int) -> None:
        self._paired = len(sides) == 2
        where = (sides[0], sides[-1] * self._paired)
        shape = (people, people if self._paired else 1)
        self._tables = [csr_array((v, where), shape) for v in (1.0 * events, np.ones(len(events)))]

    def __call__(self, counts: np.ndarray) -> float:
        other = counts if self._paired else np.ones(1)
        events, trials = (counts @ (table @ other) for table in self._tables)
        return float(events / trials) if trials else np.nan


class Curve(NamedTuple):
    """The rates when each same-person score, from the highest, is just accepted."""

    far: np.ndarray
    tar: np.ndarray

    def tar_at_far(self, target: float) -> float:
        # The slack keeps a FAR that equals the target from rounding past it.
        return float(self.tar[np.searchsorted(self.far, target * (1 + 1e-12), side="right") - 1])

    def eer(self) -> float:
        return equal_error(np.r_[0, self.far[1:].repeat(2), 1], self.tar.repeat(2))


class WeightedPairs:
    """Scored pairs, sorted once so that each resample takes one pass.

    Of very many different-person pairs, the highest are all kept and a sample stands for the rest.

    Attributes:
        genuine: The same-person pairs, by falling score.
        impostor: The different-person pairs that were kept, by falling score.
    """

    def __init__(
        self, scores: np.ndarray, same: np.ndarray, first: np.ndarray, second: np.ndarray | None
    ) -> None:
        """``first`` and ``second`` number each pair's people; a gallery's are not resampled."""
        genuine, impostor = np.flatnonzero(same), np.flatnonzero(~same)
        stands_for = np.ones(min(len(impostor), 2 * _EXACT_IMPOSTORS))
        if (rest := len(impostor) - _EXACT_IMPOSTORS) > _EXACT_IMPOSTORS:
            order = np.argpartition(scores[impostor], rest)
            sample = np.random.default_rng(0).choice(rest, _EXACT_IMPOSTORS, replace=False)
            impostor = impostor[np.r_[order[sample], order[rest:]]]
            stands_for[:_EXACT_IMPOSTORS] = rest / _EXACT_IMPOSTORS
        order = np.argsort(-scores[impostor])
        self.genuine, self.impostor = genuine[np.argsort(-scores[genuine])], impostor[order]
        self._stands_for = stands_for[order]
        self._passed = np.searchsorted(-scores[self.impostor], -scores[self.genuine], side="right")
        self._person = first[self.genuine]
        self._people = [side[self.impostor] for side in (first, second) if side is not None]

    def weights(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weigh ``genuine`` and ``impostor`` for one resample."""
        impostor = self._stands_for
        for side in self._people:
            impostor = impostor * counts[side]
        return counts[self._person], impostor

    def curve(self, genuine: np.ndarray, impostor: np.ndarray, total: float | None = None) -> Curve:
        """``total`` is the weight of all different-person pairs, if only the highest were given."""
        true, false = np.r_[0, genuine.cumsum()], np.r_[0, impostor.cumsum()]
        if not true[-1] or not (total := total or false[-1]):
            return Curve(np.zeros(1), np.full(1, np.nan))
        return Curve(np.r_[0, false[self._passed]] / total, true / true[-1])


class Scored(NamedTuple):
    """Pairs of images or templates, their ``scores`` ``(p,)``, and each one's person, from 0."""

    pairs: Pairs
    scores: np.ndarray
    people: np.ndarray

    @property
    def population(self) -> int:
        return int(self.people.max()) + 1

    def select(self, which: np.ndarray) -> "Scored":
        return Scored(self.pairs.select(which), self.scores[which], self.people)

    def weighted(self) -> WeightedPairs:
        pairs, people = self.pairs, self.people.astype(np.int32)
        return WeightedPairs(self.scores, pairs.same, people[pairs.first], people[pairs.second])
