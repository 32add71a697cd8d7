"""Sorting faces by person: average linkage over each one's nearest neighbours.

The neighbours are exact up to a size, and beyond it FAISS finds most of them.
"""

import importlib.util
import math
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.errors import optional
from mmhyperface.people.centers import group_sums

_NEIGHBOURS = 12
_EXACT_UP_TO = 120_000
_NUMBERS_AT_ONCE = 1 << 22
# These are log likelihood ratios, chosen on validation people.
_RELIEF, _RELIEF_AT_A_CENTER = 2.2, 1.2
_LOWEST_BAR, _EASIER_FOR_ONE = 3.9, 1.2
_CLEAR_LEAD = 1.0


class Evidence(NamedTuple):
    """Faces, or groups' means, with the log likelihood ratio that any two are one person.

    That is ``sharesᵀ slope shares · cosine + sharesᵀ offset shares``, as in ``scoring.ratio``.
    """

    vectors: Tensor
    shares: Tensor
    slope: Tensor
    offset: Tensor

    @classmethod
    def by_cosine(cls, mu: Tensor, slope: float, even: float) -> "Evidence":
        """For faces without a fitted ratio: one line, which passes 0 at the cosine ``even``."""
        line = (torch.tensor([[value]]) for value in (slope, -slope * even))
        return cls(mu.float(), torch.ones(len(mu), 1), *line)

    def means(self, group: Tensor) -> "Evidence":
        sums = (group_sums(own, group) for own in (self.vectors, self.shares))
        vectors, shares = (total.div_(sizes[:, None]) for total, sizes in sums)
        return self._replace(vectors=vectors, shares=shares)

    def ratios(self, first: Tensor, other: "Evidence", second: Tensor) -> Tensor:
        """Score some of its rows, each against one of another's."""
        step, parts = _NUMBERS_AT_ONCE // 8 // self.vectors.shape[1], []
        for a, b in zip(first.split(step), second.split(step), strict=True):
            cosine = torch.linalg.vecdot(self.vectors[a], other.vectors[b])
            slope, offset = (
                (self.shares[a] @ own * other.shares[b]).sum(dim=1) for own in self[2:]
            )
            parts.append(slope * cosine + offset)
        return torch.cat(parts)


def most_faces() -> int:
    """How many faces can be grouped together, in a few GB and a few minutes."""
    return 1_000_000 if importlib.util.find_spec("faiss") else _EXACT_UP_TO


def neighbours(vectors: Tensor, count: int = _NEIGHBOURS) -> Tensor:
    """Pair each row with the others of the highest products, ``(2, pairs)``."""
    (size, dim), count = vectors.shape, min(count + 1, len(vectors))
    if size <= _EXACT_UP_TO:
        blocks = vectors.split(max(64, _NUMBERS_AT_ONCE // size))
        nearest = torch.cat([(block @ vectors.T).topk(count).indices for block in blocks])
    else:
        faiss = optional("faiss", f"Grouping over {_EXACT_UP_TO:,} faces", "faiss-cpu")
        lists, rows = 2 * math.isqrt(size), vectors.numpy()
        codes = "Flat" if dim % 4 else f"PQ{dim // 4}x4fs"
        index = faiss.index_factory(dim, f"IVF{lists},{codes}", faiss.METRIC_INNER_PRODUCT)
        index.cp.niter, index.nprobe = 5, 64
        index.train(rows[:: max(1, size // (50 * lists))])
        index.add(rows)
        nearest = torch.from_numpy(index.search(rows, count)[1])
    pairs = torch.stack([torch.arange(size).repeat_interleave(count), nearest.flatten()])
    return pairs[:, (pairs[1] >= 0) & (pairs[0] != pairs[1])]


def _distinct(pairs: Tensor) -> Tensor:
    width = int(pairs.max()) + 1 if pairs.numel() else 1
    keys = (pairs[0] * width + pairs[1]).unique()
    return torch.stack([keys // width, keys % width])


def _best(owner: Tensor, scores: Tensor) -> Tensor:
    """Return the place of each owner's highest score."""
    order = scores.argsort(descending=True, stable=True)
    return order[np.unique(owner[order].numpy(), return_index=True)[1]]


def _clash(marks: Any, first: Tensor, second: Tensor) -> Tensor:
    """Say which pairs of rows of a sparse table have a mark in common."""
    common = marks[first.numpy()].multiply(marks[second.numpy()]).sum(axis=1)
    return torch.from_numpy(np.asarray(common).ravel() > 0)


def _by_group(marks: Any, group: Tensor) -> Any:
    members = np.ones(len(group), bool), (group.numpy(), np.arange(len(group)))
    return scipy.sparse.csr_array(members) @ marks


def _bar(faces: int, sizes: Tensor, relief: float = _RELIEF) -> Tensor:
    """Return the log ratio above which two groups are one person, by their sizes, ``(2, pairs)``.

    It follows the odds against a face being the larger one's. Relatives are alike however many
    photos show them, so it has a floor, which is highest for two large groups.
    """
    odds = (faces / sizes.amax(dim=0)).log()
    return torch.maximum(odds - relief, _LOWEST_BAR - _EASIER_FOR_ONE / sizes.amin(dim=0))


def _merged(faces: Evidence, group: Tensor, pairs: Tensor, marks: Any) -> Tensor:
    """Merge groups that are each other's best, round by round, among some pairs of groups."""
    while True:
        pairs = _distinct(pairs[:, pairs[0] != pairs[1]].sort(dim=0).values)
        means, sizes = faces.means(group), group.bincount()
        scores = means.ratios(pairs[0], means, pairs[1])
        hopeful = scores > _LOWEST_BAR - _EASIER_FOR_ONE
        pairs, scores = pairs[:, hopeful], scores[hopeful]
        able = (scores > _bar(len(group), sizes[pairs])) & ~_clash(_by_group(marks, group), *pairs)
        if not able.any():
            return group
        ends = pairs[:, able]
        # Ties go to the earlier pair from both ends, so that some pair always merges.
        votes = (_best(ends.T.flatten(), scores[able].repeat_interleave(2)) // 2).bincount()
        first, second = ends[:, (votes == 2).nonzero()[:, 0]]
        target = torch.arange(len(sizes)).index_put_((second,), first)
        target = target.unique(return_inverse=True)[1]
        group, pairs = target[group], target[pairs]


def _joined(faces: Evidence, group: Tensor, near: Tensor, marks: Any) -> Tensor:
    """Let lone faces join the group whose centre is clearly their best, as poor faces must."""
    sizes, centers = group.bincount(), faces.means(group)
    centers = centers._replace(vectors=normalize(centers.vectors))
    face, other = _distinct(torch.stack([near[0], group[near[1]]]))
    able = (sizes[other] > 1) & (sizes[group[face]] == 1)
    face, other = face[able], other[able]
    scores = faces.ratios(face, centers, other)
    best = _best(face, scores)
    rivals = scores.index_fill(0, best, -math.inf)
    bar = _bar(
        len(group), sizes[torch.stack([group[face[best]], other[best]])], _RELIEF_AT_A_CENTER
    )
    best = best[scores[best] > torch.maximum(bar, rivals[_best(face, rivals)] + _CLEAR_LEAD)]
    best = best[scores[best].argsort(descending=True)]
    joined, taken = group.clone(), _by_group(marks, group).tolil()
    for own, target in zip(face[best].tolist(), other[best].tolist(), strict=True):
        mine = marks.indices[marks.indptr[own] : marks.indptr[own + 1]].tolist()
        if not set(mine).intersection(taken.rows[target]):
            taken.rows[target] += mine
            joined[own] = target
    return joined.unique(return_inverse=True)[1]


def link(faces: Evidence, start: Any = None, marks: Any = None) -> np.ndarray:
    """Number each face's person, from 0. A face that is left alone has a number of its own.

    Args:
        faces: With unit vectors.
        start: Groups to begin with, ``(n,)``. They are never parted.
        marks: A sparse table, ``(n, marks)``. Two groups with a mark in common, such as a photo
            that both appear in, are never one person.
    """
    size = len(faces.vectors)
    group = (
        torch.arange(size) if start is None else torch.tensor(start).unique(return_inverse=True)[1]
    )
    marks = scipy.sparse.csr_array((size, 1) if marks is None else marks, dtype=bool)
    near = neighbours(faces.vectors)
    pairs, count = group[near], size + 1
    # All the neighbours of a burst's frames are its own, so the groups look for theirs in turn.
    while True:
        group = _merged(faces, group, pairs, marks)
        count, before = int(group.max()) + 1, count
        if before <= size and count > 0.99 * before:
            return _joined(faces, group, near, marks).numpy()
        pairs = neighbours(faces.means(group).vectors)
