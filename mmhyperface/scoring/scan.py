"""The best matches by a likelihood ratio, at little more than the cost of the cosines.

A score rises with the cosine, and is linear in an entry's shares of the knots. Entries are sorted
by κ, and cut into groups. In a group that lies between two knots, no score exceeds that of its
highest cosine at one of its two ends. Only the groups whose bound reaches the score to beat are
scored.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mmhyperface.scoring.ratio import Ratio
from mmhyperface.vmf._search import merge

_GROUP = _FIRST_GROUPS = 64
_QUERIES_AT_ONCE = 1 << 10
_COSINES_AT_ONCE = 1 << 22
_WIDENED_AT_ONCE = 1 << 12
_FEW_QUERIES = 3
"""Up to this many, reading float16 once for each query is faster than widening it."""


class Groups(NamedTuple):
    """Entries in ``g`` groups of ``m``.

    Attributes:
        vectors: Corrected, ``(g, m, d)``.
        shares: Of the knots, ``(g, k, m)``.
        entries: Their numbers, or -1 for one that only fills its group, ``(g, m)``.
        ends: The shares of each group's first and last, ``(g, 2, k)``.
        unbounded: Infinite for a group with a knot inside it, and otherwise 0, ``(g,)``.
    """

    vectors: Tensor
    shares: Tensor
    entries: Tensor
    ends: Tensor
    unbounded: Tensor

    @staticmethod
    def order(kappa: Tensor) -> Tensor:
        """Sort some entries, and repeat the last until its group is full."""
        order = kappa.argsort(descending=True, stable=True)
        return torch.cat([order, order[-1:].expand(-len(order) % _GROUP)])

    @classmethod
    def of(cls, vectors: Tensor, shares: Tensor, numbers: Tensor) -> "Groups":
        """Take entries that are in ``order``."""
        repeated = numbers.diff(prepend=numbers.new_full((1,), -1)) == 0
        columns = vectors, shares, numbers.masked_fill(repeated, -1)
        vectors, shares, entries = (own.unflatten(0, (-1, _GROUP)) for own in columns)
        knots = (shares.amax(dim=1) > 0).sum(dim=1)
        return cls(
            vectors,
            shares.mT.contiguous(),
            entries,
            shares[:, [0, -1]],
            torch.where(knots > 2, math.inf, 0),
        )


def _cosines(queries: Tensor, vectors: Tensor, out: Tensor) -> None:
    if vectors.dtype == torch.half and len(queries) <= _FEW_QUERIES:
        for query, row in zip(queries.half(), out, strict=True):
            row.copy_(torch.mv(vectors, query, out=vectors.new_empty(len(vectors))))
        return
    # With out=, autocast leaves the product alone.
    for own, part in zip(
        vectors.split(_WIDENED_AT_ONCE), out.split(_WIDENED_AT_ONCE, 1), strict=True
    ):
        torch.mm(queries, own.to(queries).T, out=part)


class Scan:
    """The best entries so far for each query.

    Args:
        ratio: What scores them.
        vectors: The queries, corrected, ``(q, d)``.
        shares: Theirs of the knots, ``(q, k)``.
        k: How many are wanted.
        rounding: How far a cosine may be off. Entries that could then be among the best are kept.
        spare: There is room for so many of those.

    Attributes:
        scores: Falling, ``(q, k + spare)``.
        entries: Their numbers, likewise.
    """

    def __init__(
        self,
        ratio: Ratio,
        vectors: Tensor,
        shares: Tensor,
        k: int,
        rounding: float = 0,
        spare: int = 0,
    ) -> None:
        self._vectors, self._k, ratio = vectors, k, ratio.like(vectors)
        self._lines = torch.stack([shares @ ratio.slope, shares @ ratio.offset], dim=1)
        self._margin = 2 * rounding * self._lines[:, 0].amax(dim=1, keepdim=True)
        self.scores = vectors.new_full((len(vectors), k + spare), -math.inf)
        self.entries = torch.full_like(self.scores, -1, dtype=torch.long)
        self._room, self._seen = vectors.new_empty(_COSINES_AT_ONCE), 0

    def floor(self, rows: slice = slice(None)) -> Tensor:
        """No entry that scores this or less is among its query's best, ``(q, 1)``."""
        return self.scores[rows, self._k - 1, None] - self._margin[rows]

    def add(self, run: Groups) -> None:
        start, height = 0, min(len(self.scores), _QUERIES_AT_ONCE)
        while height and start < len(run.entries):
            # Few at first, while the score to beat is weak.
            width = min(
                1 + self._seen + _FIRST_GROUPS // height, _COSINES_AT_ONCE // _GROUP // height
            )
            groups = Groups(*(own[start : start + width] for own in run))
            for top in range(0, len(self.scores), height):
                self._add(slice(top, top + height), groups)
            start, self._seen = start + width, self._seen + len(groups.entries)

    def _add(self, own: slice, groups: Groups) -> None:
        lines, floor = self._lines[own], self.floor(own).maximum(self.scores[own, -1:])
        cosines = self._room[: len(lines) * groups.entries.numel()].view(len(lines), -1, _GROUP)
        _cosines(self._vectors[own], groups.vectors.flatten(0, 1), cosines.flatten(1))
        slope, offset = torch.einsum("qlk,gek->lqeg", lines, groups.ends.to(lines))
        bounds = offset.addcmul(slope, cosines.amax(dim=-1)[:, None]).amax(dim=1)
        rows, group = (bounds + groups.unbounded > floor).nonzero().T
        shares = groups.shares.index_select(0, group).to(lines)
        slope, offset = (lines.index_select(0, rows) @ shares).unbind(dim=1)
        cosines = cosines.flatten(0, 1).index_select(0, rows * len(groups.ends) + group)
        scores = offset.addcmul(slope, cosines)
        pair, place = (scores > floor[rows]).nonzero().T
        real = (numbers := groups.entries[group[pair], place]) >= 0
        if real.any():
            found = rows[pair][real], numbers[real], scores[pair, place][real]
            merge(self.scores[own], self.entries[own], *found)
