"""1:1 verification figures. Higher scores mean the same person; all rates run from 0 to 1.

Thresholds come from the scores themselves, so MLS needs no range of its own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.people.pairs import FOLDS
from mmhyperface.progress import tracked

# insightface tries the squared distances 0, 0.01, …, 3.99; these are their cosines.
_GRID = 1 - np.arange(400) / 200


class Point(NamedTuple):
    """The rates when scores above ``threshold`` are accepted."""

    tar: float
    far: float
    threshold: float


def _above(rising: np.ndarray, threshold: Any, ties: bool = False) -> Any:
    return len(rising) - np.searchsorted(rising, threshold, side="left" if ties else "right")


def allowed_errors(rate: float, trials: int) -> int:
    """The most errors whose share is not above ``rate``, whichever way their product rounds."""
    count = round(rate * trials)
    return count - (count / trials > rate)


def equal_error(far: np.ndarray, tar: np.ndarray) -> float:
    """The rate where false accepts equal false rejects, between a curve's points linearly."""
    return float(np.interp(1.0, far + tar, far))


class Roc:
    """The operating points of a set of scored pairs, from accepting none to accepting all.

    Args:
        scores: One score a pair, ``(p,)``.
        same: Whether each pair shows one person, ``(p,)``.
        impostors: How many different-person pairs there are, if only the highest were kept.

    Attributes:
        far: The share of different-person pairs accepted at each corner of the curve.
        tar: The share of same-person pairs accepted there.
    """

    def __init__(self, scores: np.ndarray, same: np.ndarray, impostors: int | None = None) -> None:
        self._genuine, self._impostor = scores[same], scores[~same]
        self.genuine, self.impostors = len(self._genuine), impostors or len(self._impostor)
        if not self.genuine or not self.impostors:
            raise InputError(
                f"There are {self.genuine} same-person and {self.impostors} different-person "
                "pairs, and verification needs both kinds. Use at least two people, one of "
                "them with two images."
            )
        if not np.isfinite(scores).all():
            raise InputError(f"Pair {np.argmin(np.isfinite(scores)) + 1} has no finite score.")
        self._genuine.sort()
        self._impostor.sort()
        # The curve turns only at same-person scores, which are few.
        self._turns = np.unique(self._genuine)[::-1]
        self.tar = self._corners(self._genuine, self.genuine)
        self.far = self._corners(self._impostor, self.impostors)

    def _corners(self, rising: np.ndarray, total: int) -> np.ndarray:
        counts = np.stack([_above(rising, self._turns, ties) for ties in (False, True)], axis=1)
        return np.r_[0, counts.ravel(), total] / total

    def eer(self) -> float:
        return equal_error(self.far, self.tar)

    def eer_threshold(self) -> float:
        """A threshold at which the two error rates are as nearly equal as they get."""
        corner = int(np.searchsorted(self.far + self.tar, 1.0))
        if corner % 2 == 0 and corner < len(self.far) - 1:  # The curve is crossing a turn.
            return float(np.nextafter(self._turns[corner // 2 - 1], -np.inf))
        return self._threshold(min(allowed_errors(self.eer(), self.impostors), self.impostors - 1))

    def working_threshold(self, far: float | None) -> tuple[float, float | None]:
        """Return the threshold at a FAR, and that FAR; failing that, the EER's and ``None``."""
        point = self.at_far(far) if far else None
        return (point.threshold, far) if point else (self.eer_threshold(), None)

    def outline(self, points: int = 100) -> dict[str, list[float]]:
        """Thin the curve to draw it, evenly on logarithmic axes of both errors."""
        levels = np.geomspace(1 / max(self.impostors, self.genuine), 1, points)
        near = np.r_[np.searchsorted(self.far, levels), np.searchsorted(self.tar, 1 - levels)]
        kept = np.unique(np.r_[near, near - 1].clip(0, len(self.far) - 1))
        return dict(far=self.far[kept].tolist(), tar=self.tar[kept].tolist())

    def _threshold(self, errors: int) -> float:
        return float(self._impostor[-1 - errors])

    def at_threshold(self, threshold: float) -> Point:
        accepted = (int(_above(side, threshold)) for side in (self._genuine, self._impostor))
        return Point(next(accepted) / self.genuine, next(accepted) / self.impostors, threshold)

    def at_far(self, target: float, rule: str = "below") -> Point | None:
        """The point with the highest FAR not above ``target``; ``None`` if pairs are too few.

        The rule ``"nearest"`` is insightface's: the nearest FAR, even if it is above.
        """
        if not (errors := allowed_errors(target, self.impostors)):
            return None
        if rule == "nearest":
            return self._nearest(target, errors)
        return self.at_threshold(self._threshold(errors))

    def _nearest(self, target: float, errors: int) -> Point:
        # There is a point at 0, so none beyond twice the target can be nearest.
        reach = 2 * errors + 4
        lowest = self._impostor[-reach] if reach < len(self._impostor) else -np.inf
        sides = self._genuine, self._impostor
        levels = np.unique(np.concatenate([side[side >= lowest] for side in sides]))[::-1]
        true, false = (_above(side, levels, ties=True) for side in sides)
        # insightface chooses among scikit-learn's points, which omit those between equal steps.
        kept = np.ones(len(levels), dtype=bool)
        kept[1:-1] = (np.diff(true, 2) != 0) | (np.diff(false, 2) != 0)
        distance = np.abs(np.r_[0, false[kept]] / self.impostors - target)
        thresholds = np.r_[levels[0], np.nextafter(levels[kept], -np.inf)]
        return self.at_threshold(float(thresholds[np.flatnonzero(distance == distance.min())[-1]]))


def _ends_of_ties(falling: np.ndarray) -> np.ndarray:
    """How many sorted scores a threshold can accept: it cannot split equal ones."""
    return np.r_[0, np.flatnonzero(falling[1:] != falling[:-1]) + 1, len(falling)]


def _best_threshold(falling: np.ndarray, gains: np.ndarray, grid: bool) -> float:
    """The highest threshold with the best total gain: on the grid, or midway between two scores."""
    if grid:
        return float(_GRID[np.argmax(np.r_[0, np.cumsum(gains)][_above(falling[::-1], _GRID)])])
    ends = _ends_of_ties(falling)
    count = ends[np.argmax(np.r_[0, np.cumsum(gains)][ends])]
    if count in (0, len(falling)):
        return -math.inf if count else math.inf
    return float(falling[count - 1] + falling[count]) / 2


def judge_folds(
    scores: np.ndarray, same: np.ndarray, balanced: bool = False, grid: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Judge each of ten folds at the threshold that is best on the other nine.

    Args:
        scores: One score a pair, ``(p,)``.
        same: Whether each pair shows one person, ``(p,)``.
        balanced: For all pairs of a set, where answering "different" is nearly always right:
            each kind of pair is dealt over the folds in turn, and the two kinds count equally.
            Otherwise the folds are contiguous, as in the benchmarks' lists.
        grid: For cosines, try only insightface's 400 thresholds.

    Returns:
        Each fold's accuracy, ``(10,)``, and whether each pair was judged rightly, ``(p,)``.
    """
    kinds = [np.flatnonzero(same), np.flatnonzero(~same)]
    if (min(map(len, kinds)) if balanced else len(same)) < FOLDS:
        raise InputError(
            f"{len(kinds[0])} same-person and {len(kinds[1])} different-person pairs are too "
            f"few for {FOLDS} folds. Add pairs or images."
        )
    fold = np.empty(len(same), dtype=np.int8)
    if balanced:
        for kind in kinds:
            fold[kind] = np.arange(len(kind)) % FOLDS
    else:
        for number, part in enumerate(np.array_split(fold, FOLDS)):
            part[:] = number
    order = np.argsort(-scores)
    scores, same, fold = scores[order], same[order], fold[order]
    accuracies, judged = [], np.empty(len(same), dtype=bool)
    for number in tracked(range(FOLDS), "Judging", "fold"):
        held = fold == number
        fitted, truth = same[~held], same[held]
        # Whole numbers, so that equally good thresholds tie exactly.
        reward, cost = (int((~fitted).sum()), int(fitted.sum())) if balanced else (1, 1)
        threshold = _best_threshold(scores[~held], np.where(fitted, reward, -cost), grid)
        judged[order[held]] = right = (scores[held] > threshold) == truth
        accuracies.append(
            (right[truth].mean() + right[~truth].mean()) / 2 if balanced else right.mean()
        )
    return np.array(accuracies), judged
