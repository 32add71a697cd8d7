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
from mmhyperface.progress import tracked

_NEIGHBOURS = 12
_EXACT_UP_TO = 120_000
_NUMBERS_AT_ONCE = 1 << 22
_TILE, _RUN = 2048, 32
# These are log likelihood ratios, chosen on validation people.
_RELIEF, _RELIEF_AT_A_CENTER = 1.8, 0.5
_FLOOR_FOR_ONE, _FLOORS, _FLOOR_RELIEF = 2.6, (3.8, 5.6), 0.8
_CLEAR_LEAD = 2.5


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
        line = (torch.tensor([[float(value)]]) for value in (slope, -slope * even))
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
    """How many faces can be grouped together, in at most about 9 GB and ten minutes."""
    return 500_000 if importlib.util.find_spec("faiss") else _EXACT_UP_TO


def _highest(products: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As ``topk`` of each row, but faster: those lie in the runs with the highest maxima."""
    if products.shape[1] < _TILE:
        return products.topk(min(count, products.shape[1]))
    runs = products.unflatten(1, (_RUN, -1)).amax(dim=1).topk(count, sorted=False).indices
    columns = (runs[:, :, None] + torch.arange(0, _TILE, _TILE // _RUN)).flatten(1)
    values, places = products.gather(1, columns).topk(count, sorted=False)
    return values, columns.gather(1, places)


def _exact(vectors: Tensor, rows: Tensor, count: int) -> Tensor:
    found = []
    for block in tracked(rows.split(_TILE), "Comparing", "block"):
        own = vectors[block]
        tiles = [_highest(own @ tile.T, count) for tile in vectors.split(_TILE)]
        columns = torch.hstack([places + _TILE * n for n, (_, places) in enumerate(tiles)])
        best = torch.hstack([values for values, _ in tiles]).topk(count).indices
        found.append(columns.gather(1, best))
    return torch.cat(found)


def _approximate(vectors: Tensor, rows: Tensor, count: int) -> Tensor:
    faiss = optional("faiss", f"Grouping over {_EXACT_UP_TO:,} faces", "faiss-cpu")
    (size, dim), lists = vectors.shape, 2 * math.isqrt(len(vectors))
    codes = "Flat" if dim % 4 else f"PQ{dim // 4}x4fs"
    index = faiss.index_factory(dim, f"IVF{lists},{codes}", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.nprobe = 5, 64
    index.train(vectors.numpy()[:: max(1, size // (50 * lists))])
    index.add(vectors.numpy())
    blocks = tracked(rows.split(16 * _TILE), "Comparing", "block")
    return torch.from_numpy(
        np.vstack([index.search(vectors[own].numpy(), count)[1] for own in blocks])
    )


def neighbours(vectors: Tensor, count: int = _NEIGHBOURS, rows: Tensor | None = None) -> Tensor:
    """Pair each row, or each of some, with the others of the highest products, ``(2, pairs)``."""
    rows = torch.arange(len(vectors)) if rows is None else rows
    # For a few rows, building an index would take longer than it saves.
    search = _exact if len(vectors) <= _EXACT_UP_TO or len(rows) <= 2 * _TILE else _approximate
    nearest = search(vectors, rows, min(count + 1, len(vectors)))
    pairs = torch.stack([rows.repeat_interleave(nearest.shape[1]), nearest.flatten()])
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
    counts, table = torch.from_numpy(np.diff(marks.indptr)), marks.tocoo()
    # One person may be in thousands of photos, so the other's marks are looked up among theirs.
    fewer = first.where(counts[first] < counts[second], second)
    own, other = marks[fewer.numpy()].tocoo(), (first + second - fewer).numpy()
    keys = table.row.astype(np.int64) * marks.shape[1] + table.col
    common = np.isin(other[own.row] * marks.shape[1] + own.col, keys, kind="sort")
    return torch.from_numpy(np.bincount(own.row[common], minlength=len(first)) > 0)


def _by_group(marks: Any, group: Tensor) -> Any:
    members = np.ones(len(group), bool), (group.numpy(), np.arange(len(group)))
    return scipy.sparse.csr_array(members) @ marks


def _bar(group: Tensor, sizes: Tensor, relief: float = _RELIEF) -> Tensor:
    """Return the log ratio above which two groups are one person, by their sizes, ``(2, pairs)``.

    It follows the odds against a face being the larger one's. Relatives are alike however many
    photos show them, so it has a floor, which is highest for two large groups among many.
    """
    odds = (len(group) / sizes.amax(dim=0)).log()
    floor = float(np.clip(math.log(group.bincount().count_nonzero()) - _FLOOR_RELIEF, *_FLOORS))
    return torch.maximum(odds - relief, floor - (floor - _FLOOR_FOR_ONE) / sizes.amin(dim=0))


def _merged(faces: Evidence, group: Tensor, pairs: Tensor, marks: Any) -> Tensor:
    """Merge groups that are each other's best, round by round, among some pairs of groups."""
    means, sizes = faces.means(group), group.bincount()
    fresh, pairs, scores = pairs, pairs[:, :0], torch.zeros(0)
    while True:
        fresh = _distinct(fresh[:, fresh[0] != fresh[1]].sort(dim=0).values)
        ratios = means.ratios(fresh[0], means, fresh[1])
        hopeful = ratios > _FLOOR_FOR_ONE
        hopeful[hopeful.clone()] = ~_clash(_by_group(marks, group), *fresh[:, hopeful])
        pairs, scores = (
            torch.hstack([pairs, fresh[:, hopeful]]),
            torch.cat([scores, ratios[hopeful]]),
        )
        if not (able := scores > _bar(group, sizes[pairs])).any():
            return group.unique(return_inverse=True)[1]
        ends = pairs[:, able]
        # Ties go to the earlier pair from both ends, so that some pair always merges.
        votes = (_best(ends.T.flatten(), scores[able].repeat_interleave(2)) // 2).bincount()
        first, second = ends = ends[:, (votes == 2).nonzero()[:, 0]]
        sizes[first] += sizes[second]
        for a, b in ends.split(_TILE, dim=1):
            for own in means[:2]:
                own[a] = own[a].lerp(own[b], (sizes[b] / sizes[a])[:, None])
        target = torch.arange(len(sizes)).index_put_((second,), first)
        changed = torch.zeros(len(sizes), dtype=torch.bool).index_fill_(0, ends.flatten(), True)
        stale = changed[pairs].any(dim=0)
        group, fresh = target[group], target[pairs[:, stale]]
        pairs, scores = pairs[:, ~stale], scores[~stale]


def _joined(faces: Evidence, group: Tensor, near: Tensor, marks: Any) -> Tensor:
    """Let lone faces join the group whose centre is clearly their best, as poor faces must."""
    sizes, centers = group.bincount(), faces.means(group)
    normalize(centers.vectors, out=centers.vectors)
    face, other = _distinct(torch.stack([near[0], group[near[1]]]))
    able = (sizes[other] > 1) & (sizes[group[face]] == 1)
    face, other = face[able], other[able]
    scores = faces.ratios(face, centers, other)
    best = _best(face, scores)
    rivals = scores.index_fill(0, best, -math.inf)
    bar = _bar(group, sizes[torch.stack([group[face[best]], other[best]])], _RELIEF_AT_A_CENTER)
    best = best[scores[best] > torch.maximum(bar, rivals[_best(face, rivals)] + _CLEAR_LEAD)]
    best = best[scores[best].argsort(descending=True)]
    joined, taken = group.clone(), _by_group(marks, group).tolil()
    for own, target in zip(face[best].tolist(), other[best].tolist(), strict=True):
        mine = marks.indices[marks.indptr[own] : marks.indptr[own + 1]].tolist()
        if not set(mine).intersection(taken.rows[target]):
            taken.rows[target] += mine
            joined[own] = target
    return joined.unique(return_inverse=True)[1]


def link(faces: Evidence, start: Any = None, marks: Any = None, poor: Any = None) -> np.ndarray:
    """Number each face's person, from 0. A face that is left alone has a number of its own.

    Args:
        faces: With unit vectors.
        start: Groups to begin with, ``(n,)``. They are never parted.
        marks: A sparse table, ``(n, marks)``. Two groups with a mark in common, such as a photo
            that both appear in, are never one person.
        poor: Which faces may only join a finished group, ``(n,)``. They found and bridge none.
    """
    size = len(faces.vectors)
    group = (
        torch.arange(size) if start is None else torch.tensor(start).unique(return_inverse=True)[1]
    )
    marks = scipy.sparse.csr_array((size, 1) if marks is None else marks, dtype=bool)
    sound = torch.ones(size, dtype=torch.bool) if poor is None else ~torch.tensor(poor)
    near = neighbours(faces.vectors)
    pairs, sizes = group[near], torch.ones(size)
    while True:
        able = group.bincount(sound.float()) > 0
        group = _merged(faces, group, pairs[:, able[pairs].all(dim=0)], marks)
        before, sizes = sizes, group.bincount()[group]
        if not len(grown := group[sizes > before].unique()):
            return _joined(faces, group, near, marks).numpy()
        # A burst's frames have only each other as neighbours, so search again between groups.
        pairs = neighbours(faces.means(group).vectors, rows=grown)
