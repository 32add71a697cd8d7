"""Pairs of images: listing them, drawing them, and finding the people in them."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from mmhyperface.errors import InputError

FOLDS = 10
MAX_IMAGES_FOR_ALL_PAIRS = 12_000
PAIRS_OF_A_KIND = 20_000
_DRAWN_PAIRS = 1_000_000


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

    def select(self, which: np.ndarray) -> "Pairs":
        return Pairs(self.first[which], self.second[which], self.same[which])

    @staticmethod
    def join(parts: Sequence["Pairs"]) -> "Pairs":
        columns = zip(*((part.first, part.second, part.same) for part in parts), strict=True)
        first, second, same = map(np.concatenate, columns)
        return Pairs(first, second, same)


def all_pairs(labels: np.ndarray) -> Pairs:
    """Pair each image with every later one."""
    if len(labels) > MAX_IMAGES_FOR_ALL_PAIRS:
        raise InputError(
            f"All pairs of {len(labels):,} images would not fit in memory; the limit is "
            f"{MAX_IMAGES_FOR_ALL_PAIRS:,} images. Give the metric a pair list, or fewer images."
        )
    first, second = (index.astype(np.int32) for index in np.triu_indices(len(labels), k=1))
    return Pairs(first, second, labels[first] == labels[second], exhaustive=True)


def enough_pairs(far: float | None) -> int:
    """More different-person pairs than this would cost time, and hardly move a figure at a FAR."""
    return max(6_000_000, round(1000 / (far or 1)))


def has_mate(labels: np.ndarray) -> np.ndarray:
    """Mark the images that have a label, which another has too."""
    _, person, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return (counts[person] > 1) & (labels >= 0)


def paired_images(pairs: Pairs) -> np.ndarray:
    """Return the indices that occur in a pair, rising."""
    paired = np.zeros(1 + max(pairs.first.max(initial=0), pairs.second.max(initial=0)), dtype=bool)
    paired[pairs.first] = paired[pairs.second] = True
    return np.flatnonzero(paired)


def paired_people(pairs: Pairs, labels: np.ndarray) -> np.ndarray:
    """Renumber from 0 the people who occur in a pair. An unpaired image gets any of the numbers."""
    present = np.unique(labels[paired_images(pairs)])
    return np.searchsorted(present, labels).clip(max=max(0, len(present) - 1))


def people_of(pairs: Pairs, size: int, hints: Iterable[np.ndarray] = ()) -> np.ndarray:
    """Number the person in each of ``size`` images, as far as the pairs reveal it.

    Images are joined by same-person pairs, and by each hint that no pair contradicts. A hint
    gives one key an image, such as its folder.
    """
    links = [(pairs.first[pairs.same], pairs.second[pairs.same])]
    for hint in hints:
        _, first, key = np.unique(hint, return_index=True, return_inverse=True)
        if not (key[pairs.first] == key[pairs.second])[~pairs.same].any():
            links.append((np.arange(size), first[key]))
    # Given 64-bit indices, SciPy 1.11 puts everything in one component, and raises nothing.
    ends = np.concatenate(links, axis=1, dtype=np.int32)
    graph = scipy.sparse.coo_array(
        (np.ones(ends.shape[1], dtype=bool), tuple(ends)), shape=(size, size)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def sample_pairs(labels: np.ndarray, count: int, rng: np.random.Generator) -> Pairs:
    """Draw ``count`` same-person and as many different-person pairs, with replacement.

    Same-person pairs are of those who have several images or, if nobody has, of two images.
    """
    order = np.argsort(labels, kind="stable")
    _, starts, person, sizes = np.unique(
        labels[order], return_index=True, return_inverse=True, return_counts=True
    )
    first = rng.integers(len(labels), size=2 * count)
    same = np.arange(2 * count) % 2 == 0
    if 0 < len(several := np.flatnonzero(sizes[person] > 1)) < len(labels):
        first[same] = rng.choice(several, count)
    start, size = starts[person[first]], sizes[person[first]]
    mate = start + (first - start + rng.integers(1, size.clip(min=2))) % size
    stranger = (start + size + rng.integers(len(labels) - size)) % len(labels)
    return Pairs(order[first], order[np.where(same & (size > 1), mate, stranger)], same)


def distinct_draws(sizes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Draw up to ``count`` distinct items from runs of these sizes; return runs and places."""
    ends = np.cumsum(sizes, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    drawn = np.sort(rng.choice(total, min(count, total), replace=False, shuffle=False))
    run = np.searchsorted(ends, drawn, side="right")
    return run, drawn - (ends - sizes)[run]


def balanced_pairs(people: Sequence[np.ndarray], count: int, rng: np.random.Generator) -> Pairs:
    """Draw up to ``count`` distinct pairs, as ten folds that each hold both kinds equally.

    People take turns to give a same-person pair, so that those with many images do not dominate.
    """
    sizes = np.array([len(images) for images in people], dtype=np.int64)
    order, ends = np.concatenate(people), np.repeat(np.cumsum(sizes), sizes)
    possible = sizes * (sizes - 1) // 2
    half = min(count // 2, possible.sum(), (len(order) - ends).sum()) // FOLDS * FOLDS
    if not half:
        raise InputError(
            f"{len(people)} people give {possible.sum()} same-person pairs, and {count} pairs were "
            f"asked for. Ten folds need {FOLDS} of each kind. Give each person a folder."
        )
    turns = bisect_left(range(half + 1), half, key=lambda n: np.minimum(possible, n).sum())
    quotas = np.minimum(possible, turns - 1)
    quotas[rng.permutation(np.flatnonzero(possible >= turns))[: half - quotas.sum()]] += 1
    genuine = []
    for person in np.flatnonzero(quotas).tolist():
        first, later = distinct_draws(np.arange(sizes[person])[::-1], quotas[person], rng)
        genuine.append(people[person][np.stack([first, first + 1 + later])])
    first, later = distinct_draws(len(order) - ends, half, rng)
    kinds = np.concatenate(genuine, axis=1), order[np.stack([first, ends[first] + later])]
    folds = [rng.permutation(kind, axis=1).reshape(2, FOLDS, -1) for kind in kinds]
    first, second = np.concatenate(folds, axis=2).reshape(2, -1)
    return Pairs(first, second, np.tile(np.repeat([True, False], half // FOLDS), FOLDS))


def pairs_from_labels(labels: np.ndarray) -> Pairs:
    """All pairs or, where those would not fit in memory, a seeded and balanced draw."""
    if len(labels) <= MAX_IMAGES_FOR_ALL_PAIRS:
        return all_pairs(labels)
    order = np.argsort(labels, kind="stable")
    people = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return balanced_pairs(people, _DRAWN_PAIRS, np.random.default_rng(0))


def mixed_pairs(labels: np.ndarray, views: int, count: int = PAIRS_OF_A_KIND) -> dict[str, Pairs]:
    """Draw pairs over rows ``image * views + view``, where view 0 is clean and the rest damaged.

    Returns:
        ``clean`` pairs, and the same pairs ``mixed``, with half of their images damaged.
    """
    rng = np.random.default_rng(0)
    pairs = sample_pairs(labels, count, rng)
    rows = np.stack([pairs.first, pairs.second]) * views
    damaged = rng.integers(1, views, rows.shape) if views > 1 else 0
    mixed = rows + damaged * rng.integers(2, size=rows.shape)
    return {
        name: Pairs(r[0], r[1], pairs.same) for name, r in dict(clean=rows, mixed=mixed).items()
    }
