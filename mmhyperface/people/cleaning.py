"""Deciding which images of a labelled set to drop, and which to give another label.

Faces are compared within a label, and only the groups that they form are compared across labels.
"""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from mmhyperface.datasets.sources.face_set import spread
from mmhyperface.people.copies import find_copies
from mmhyperface.people.linkage import Evidence
from mmhyperface.progress import tracked

DROPPED = -1
# These are mean log likelihood ratios, chosen on validation people. A label is believed unless the
# faces speak against it, so between the first two nothing changes.
_APART, _TOGETHER = -1.0, 8.0
_OVER_CHANCE, _OVER_CHANCE_IN_A_TEST, _CLEAR_LEAD = 1.0, 1.5, 5.0
_LEAST_SHARE = 0.25
"""If a label's largest group belongs elsewhere, a group with this share of it keeps the label."""
_AT_ONCE = 2048


class Reason(IntEnum):
    none = 0
    copy = 1
    wrong_label = 2
    two_people = 3
    two_labels = 4
    in_test_set = 5


def _rows(faces: Evidence, which: Any) -> Evidence:
    return faces._replace(vectors=faces.vectors[which], shares=faces.shares[which])


def _table(a: Evidence, b: Evidence) -> Tensor:
    slope, offset = (a.shares @ own @ b.shares.T for own in (a.slope, a.offset))
    return a.vectors @ b.vectors.T * slope + offset


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)]


def _best(faces: Evidence, others: Evidence, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's highest ratio ``among`` some rows of the others, and that row."""
    ratios, rows = np.full(len(faces.vectors), -np.inf), np.zeros(len(faces.vectors), int)
    for block in _blocks(among):
        ratio, column = (own.numpy() for own in _table(faces, _rows(others, block)).max(dim=1))
        ratios, rows = np.maximum(ratio, ratios), np.where(ratio > ratios, block[column], rows)
    return ratios, rows


def _parted(faces: Evidence) -> tuple[Tensor, Tensor]:
    """Number the people of one label. Also return each face's mean ratio to its person's others."""
    size = len(faces.vectors)
    if size == 1:
        return torch.zeros(1, dtype=torch.int64), torch.tensor([math.nan])
    sample = _rows(faces, spread(size, _AT_ONCE))
    table = _table(sample, sample).double().numpy()
    tree = linkage(squareform(table.max() - table, checks=False), "average")
    group = torch.from_numpy(fcluster(tree, table.max() - _APART, "distance")).long() - 1
    if size > _AT_ONCE:  # The others join the sample's groups, or stay alone.
        ratios, rows = _best(faces, sample.means(group), np.unique(group))
        group = torch.from_numpy(np.where(ratios > _APART, rows, size + np.arange(size)))
        group = group.unique(return_inverse=True)[1]
    every, sizes = torch.arange(size), group.bincount()[group]
    others = sizes * faces.ratios(every, faces.means(group), group) - faces.ratios(
        every, faces, every
    )
    return group, (others / (sizes - 1)).where(sizes > 1, math.nan)


class Cleaning:
    """What becomes of each image of a set.

    Args:
        labels: Each image's person, numbered from 0 without gaps, ``(n,)``.
        kappa: Of copies, and of equally large groups under one label, the higher κ stays.
        evidence: Gives the faces of some rows. It is asked for a label or a block at a time.
        read: Gives the crop of a row.
        rivals: The other label that each image lies nearer to than to its own, or -1.

    Attributes:
        labels: Each image's new label, which is one of the old ones, or ``DROPPED``.
        reasons: The ``Reason`` for each change.
        witness: For each change, the image that shows why: the original of a copy, or a typical
            image of the person that it was given to, or that it is not; or a test image.
        ratios: The log likelihood ratio to that person, or that test image.
    """

    def __init__(
        self,
        labels: np.ndarray,
        kappa: np.ndarray,
        evidence: Callable[[np.ndarray], Evidence],
        read: Callable[[int], np.ndarray],
        rivals: np.ndarray,
    ) -> None:
        self._given, self._kappa, self._evidence, self._read = labels, kappa, evidence, read
        self.labels, self.reasons = labels.copy(), np.zeros(len(labels), np.int8)
        self.witness, self.ratios = np.full(len(labels), -1), np.full(len(labels), np.nan)
        # The more people there are, the more the nearest stranger resembles a face.
        self._bar = max(_TOGETHER, math.log(labels.max() + 1) + _OVER_CHANCE)
        self._drop_copies(np.arange(len(labels)))  # First, or copies would confirm each other.
        self._find_groups()
        self._settle_groups()
        self._move_lookalikes(rivals)
        gained = self.labels[(self.labels != labels) & (self.labels != DROPPED)]
        self._drop_copies(np.flatnonzero(np.isin(self.labels, gained)))

    def _change(self, rows: Any, label: Any, reason: Any, witness: Any, ratio: Any) -> None:
        self.labels[rows], self.reasons[rows] = label, reason
        self.witness[rows], self.ratios[rows] = witness, ratio

    def _by_label(self, rows: np.ndarray, title: str) -> Iterator[np.ndarray]:
        """Yield each label's rows: first those that have always had it, and the best first."""
        labels = self.labels[rows]
        rows = rows[np.lexsort((-self._kappa[rows], labels != self._given[rows], labels))]
        return tracked(
            np.split(rows, np.flatnonzero(np.diff(self.labels[rows])) + 1), title, "label"
        )

    def _drop_copies(self, rows: np.ndarray) -> None:
        for own in self._by_label(rows, "Finding copies"):
            for copy, original in find_copies(map(self._read, own)) if len(own) > 1 else ():
                self._change(own[copy], DROPPED, Reason.copy, own[original], np.nan)

    def _find_groups(self) -> None:
        self._group, self._own = np.full(len(self.labels), -1), np.full(len(self.labels), np.nan)
        means, count = [], 0
        for rows in self._by_label(np.flatnonzero(self.labels != DROPPED), "Finding people"):
            group, own = _parted(faces := self._evidence(rows))
            self._group[rows], self._own[rows] = count + group.numpy(), own.numpy()
            means.append(faces.means(group))
            count += len(means[-1].vectors)
        vectors, shares, slope, offset = zip(*means, strict=True)
        self._means = Evidence(torch.cat(vectors), torch.cat(shares), slope[0], offset[0])
        order = np.argsort(-self._own)
        groups, first, sizes = np.unique(self._group[order], return_index=True, return_counts=True)
        self._typical, self._sizes = order[first[groups >= 0]], sizes[groups >= 0]
        self._owner = self._given[self._typical]

    def _are_one(self, ratios: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Judge pairs of groups. Relatives are much less like each other than like themselves."""
        # The mean of both groups, since a relative's photo in one of them lowers its own figure.
        within = (self._own[self._typical[first]] + self._own[self._typical[second]]) / 2
        return ratios > np.fmax(self._bar, within / 2)

    def _choose_keepers(self, claims: np.ndarray) -> np.ndarray:
        """Give each label the first of its claiming groups who has no label yet, or else -1."""
        keeper = np.full(self._given.max() + 1, -1)
        for block in tracked(_blocks(claims), "Comparing people", "block"):
            faces = _rows(self._means, block)
            known = self._are_one(*_best(faces, self._means, keeper[keeper >= 0]), block)
            table = self._are_one(_table(faces, faces).numpy(), block[:, None], block)
            for n, same in enumerate(table):
                if not known[n] and keeper[self._owner[block[n]]] < 0:
                    keeper[self._owner[block[n]]] = block[n]
                    known |= same
        return keeper

    def _settle_groups(self) -> None:
        """Leave one group with each label. The others join one of those, or are dropped.

        Nothing joins a group that has itself moved, so lookalikes cannot form a chain.
        """
        sizes, owner = self._sizes, self._owner
        share = sizes / np.bincount(owner, sizes)[owner]
        order = np.lexsort((-self._kappa[self._typical], -share, -sizes))
        largest = order[np.unique(owner[order], return_index=True)[1]]
        claims = order[np.isin(order, largest) | (share[order] >= _LEAST_SHARE)]
        keeper = self._choose_keepers(claims)
        kept, every = keeper[keeper >= 0], np.arange(len(sizes))
        target, ratios = every.copy(), np.full(len(sizes), np.nan)
        for block in tracked(_blocks(np.setdiff1d(every, kept)), "Comparing people", "block"):
            ratios[block], target[block] = _best(_rows(self._means, block), self._means, kept)
        # A label whose person has moved to another now stands for that one.
        self._home = np.where(keeper >= 0, keeper, target[largest])
        lost = ~np.isnan(ratios) & ~self._are_one(ratios, every, target)
        target[lost] = self._home[owner[lost]]
        ratios[lost] = self._means.ratios(
            torch.from_numpy(every[lost]), self._means, torch.from_numpy(target[lost])
        ).numpy()
        reasons = np.where(sizes > 1, Reason.two_people, Reason.wrong_label)
        reasons[~lost & (target == self._home[owner])] = Reason.two_labels
        rows = np.flatnonzero((self._group >= 0) & ~np.isin(self._group, kept))
        changes = np.where(lost, DROPPED, owner[target]), reasons, self._typical[target], ratios
        self._change(rows, *(column[self._group[rows]] for column in changes))

    def _move_lookalikes(self, rivals: np.ndarray) -> None:
        """A relative's photo may pass for the labelled person, and still be clearly the other's."""
        doubted = np.flatnonzero((rivals >= 0) & (self.reasons == Reason.none))
        for rows in _blocks(doubted):
            other, every = self._home[rivals[rows]], torch.arange(len(rows))
            ratios = (
                self._evidence(rows).ratios(every, self._means, torch.from_numpy(other)).numpy()
            )
            sure = ratios > np.maximum(self._own[rows] + _CLEAR_LEAD, self._bar)
            sure &= self._owner[other] != self.labels[rows]
            rows, other, ratios = rows[sure], other[sure], ratios[sure]
            self._change(rows, self._owner[other], Reason.wrong_label, self._typical[other], ratios)

    def drop_people_of(self, test: Evidence) -> None:
        """Drop everyone whom a test image shows. Those need no labels, as a ``.bin`` has none."""
        every = np.arange(len(test.vectors))
        found = [_best(_rows(self._means, own), test, every) for own in _blocks(self._home)]
        ratios, witness = map(np.concatenate, zip(*found, strict=True))
        # No floor here: dropping a test person's relative does less harm than keeping that person.
        shared = ratios > math.log(len(every)) + _OVER_CHANCE_IN_A_TEST
        rows = np.flatnonzero((self.labels != DROPPED) & shared[self.labels])
        labels = self.labels[rows]
        self._change(rows, DROPPED, Reason.in_test_set, witness[labels], ratios[labels])
