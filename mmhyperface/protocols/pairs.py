"""Pairs of images, and their scores."""

from dataclasses import dataclass

import numpy as np
import torch

from mmhyperface import vmf
from mmhyperface.errors import InputError

MAX_IMAGES_FOR_ALL_PAIRS = 12_000
_PAIRS_AT_ONCE = 1 << 14
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Pairs:
    """Pairs as indices into a set of images.

    Attributes:
        first: One image of each pair, ``(p,)``.
        second: The other, ``(p,)``.
        same: Whether they show one person, ``(p,)``.
        exhaustive: These are all pairs of the set, in the order of ``numpy.triu_indices``.
    """

    first: np.ndarray
    second: np.ndarray
    same: np.ndarray
    exhaustive: bool = False


def all_pairs(labels: np.ndarray) -> Pairs:
    """Pair each image with every later one."""
    if len(labels) > MAX_IMAGES_FOR_ALL_PAIRS:
        raise InputError(
            f"All pairs of {len(labels):,} images would not fit in memory; the limit is "
            f"{MAX_IMAGES_FOR_ALL_PAIRS:,} images. Give the metric a pair list, or fewer images."
        )
    first, second = (index.astype(np.int32) for index in np.triu_indices(len(labels), k=1))
    return Pairs(first, second, labels[first] == labels[second], exhaustive=True)


def score_pairs(pairs: Pairs, mu: np.ndarray, kappa: np.ndarray | None = None) -> np.ndarray:
    """Score each pair in float64: by MLS if ``kappa`` is given, otherwise by cosine."""
    unit = torch.nn.functional.normalize(torch.from_numpy(mu.astype(np.float64)), dim=-1)
    k = None if kappa is None else torch.from_numpy(kappa.astype(np.float64))

    def score(i: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
        if k is None:
            return torch.einsum("...d,...d->...", unit[i], unit[j])
        return vmf.mutual_likelihood(unit[i], k[i], unit[j], k[j])

    if pairs.exhaustive:
        parts = []
        for rows in torch.arange(len(mu)).split(_ROWS_AT_ONCE):
            columns = torch.arange(int(rows[0]), len(mu))
            parts.append(score(rows[:, None], columns)[rows[:, None] < columns])
    else:
        sides = (torch.from_numpy(s).split(_PAIRS_AT_ONCE) for s in (pairs.first, pairs.second))
        parts = [score(i, j) for i, j in zip(*sides, strict=True)]
    return torch.cat(parts).numpy()


def surviving_pairs(pairs: Pairs, confidence: np.ndarray, share: float) -> np.ndarray:
    """Reject the least confident ``share`` of the paired images; mark the pairs that are left."""
    paired = np.zeros(len(confidence), dtype=bool)
    paired[pairs.first] = paired[pairs.second] = True
    images = np.flatnonzero(paired)
    lowest = images[np.argsort(confidence[images], kind="stable")[: round(share * len(images))]]
    paired[lowest] = False
    return paired[pairs.first] & paired[pairs.second]


def sample_pairs(labels: np.ndarray, count: int, rng: np.random.Generator) -> Pairs:
    """Draw ``count`` same-person and as many different-person pairs, with replacement.

    Everyone needs two images or more.
    """
    order = np.argsort(labels, kind="stable")
    _, starts, person, sizes = np.unique(
        labels[order], return_index=True, return_inverse=True, return_counts=True
    )
    first = rng.integers(len(labels), size=2 * count)
    start, size = starts[person[first]], sizes[person[first]]
    same = np.arange(2 * count) % 2 == 0
    mate = start + (first - start + rng.integers(1, size)) % size
    stranger = (start + size + rng.integers(len(labels) - size)) % len(labels)
    return Pairs(order[first], order[np.where(same, mate, stranger)], same)
