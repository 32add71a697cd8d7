"""1:1 verification figures. Higher scores mean the same person; all rates run from 0 to 1.

Thresholds come from the scores themselves, never from a grid, so MLS needs no range of its own.
"""

import math

import numpy as np

from mmhyperface.errors import InputError

FOLDS = 10


class Roc:
    """The operating points of a set of scored pairs, from accepting none to accepting all.

    Attributes:
        far: The share of different-person pairs accepted at each point.
        tar: The share of same-person pairs accepted at each point.
    """

    def __init__(self, scores: np.ndarray, same: np.ndarray) -> None:
        self.genuine = int(same.sum())
        self.impostors = len(same) - self.genuine
        if not self.genuine or not self.impostors:
            raise InputError(
                f"There are {self.genuine} same-person and {self.impostors} different-person "
                "pairs, and verification needs both kinds. Use at least two people, one of "
                "them with two images."
            )
        if not np.isfinite(scores).all():
            raise InputError(f"Pair {np.argmin(np.isfinite(scores)) + 1} has no finite score.")
        order = np.argsort(-scores)
        ends = _ends_of_ties(scores[order])
        accepted = np.r_[0, np.cumsum(same[order])][ends]
        self.tar = accepted / self.genuine
        self.far = (ends - accepted) / self.impostors

    def eer(self) -> float:
        """The error rate where false accepts equal false rejects, between points linearly."""
        return float(np.interp(1.0, self.far + self.tar, self.far))

    def tar_at_far(self, target: float) -> float | None:
        """TAR at the highest FAR not above ``target``; ``None`` if the pairs are too few."""
        if 1 / self.impostors > target:
            return None
        return float(self.tar[np.searchsorted(self.far, target, side="right") - 1])


def _ends_of_ties(falling: np.ndarray) -> np.ndarray:
    """How many sorted scores a threshold can accept: it cannot split equal ones."""
    return np.r_[0, np.flatnonzero(falling[1:] != falling[:-1]) + 1, len(falling)]


def _best_threshold(falling: np.ndarray, gains: np.ndarray) -> float:
    """The highest threshold with the best total gain, midway between two scores."""
    ends = _ends_of_ties(falling)
    count = ends[np.argmax(np.r_[0, np.cumsum(gains)][ends])]
    if count in (0, len(falling)):
        return -math.inf if count else math.inf
    return float(falling[count - 1] + falling[count]) / 2


def fold_accuracy(scores: np.ndarray, same: np.ndarray, balanced: bool = False) -> float:
    """Mean accuracy of ten folds, each judged at the threshold best on the other nine.

    Args:
        scores: One score a pair, ``(p,)``.
        same: Whether each pair shows one person, ``(p,)``.
        balanced: For all pairs of a set, where answering "different" is nearly always right:
            each kind of pair is dealt over the folds in turn, and the two kinds count equally.
            Otherwise the folds are contiguous, as in the benchmarks' lists.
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
    accuracies = []
    for number in range(FOLDS):
        held = fold == number
        fitted, truth = same[~held], same[held]
        # Whole numbers, so that equally good thresholds tie exactly.
        reward, cost = (int((~fitted).sum()), int(fitted.sum())) if balanced else (1, 1)
        threshold = _best_threshold(scores[~held], np.where(fitted, reward, -cost))
        right = (scores[held] > threshold) == truth
        accuracies.append(
            (right[truth].mean() + right[~truth].mean()) / 2 if balanced else right.mean()
        )
    return float(np.mean(accuracies))
