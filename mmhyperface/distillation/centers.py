"""Pulling a student's targets to their people's centres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.people.centers import group_sums
from mmhyperface.people.grouping import plain_evidence
from mmhyperface.people.pairs import has_mate, sample_pairs
from mmhyperface.people.splitting import found_people
from mmhyperface.structures.batch import Samples

_PAIRS = 2000
_FEWEST_ACCEPTED = 0.7
"""Labels are people if the teacher accepts this share of their pairs. A couple gives a half."""


def _are_people(mu: Tensor, labels: np.ndarray) -> bool:
    rows = np.flatnonzero(labels >= 0)
    if not has_mate(labels).any() or len(np.unique(labels[rows])) < 2:
        return False
    pairs = sample_pairs(labels[rows], _PAIRS, np.random.default_rng(0))
    first, second = (torch.from_numpy(rows[own[pairs.same]]) for own in (pairs.first, pairs.second))
    evidence = plain_evidence(mu, labels)
    return bool((evidence.ratios(first, evidence, second) > 0).float().mean() >= _FEWEST_ACCEPTED)


def who_is_who(mu: Tensor, kappa: Tensor, labels: np.ndarray, grouping: bool = True) -> np.ndarray:
    """Number the people who occur twice among a teacher's faces, from 0. Other faces get -1.

    They are the labels, if the teacher agrees with those. Otherwise they are found by ``grouping``.
    """
    if not _are_people(mu, labels):
        labels = np.full(len(mu), -1)
        if grouping:
            found = found_people(mu, kappa)
            labels[found.rows] = found.labels
    people, several = np.full(len(mu), -1), has_mate(labels)
    people[several] = np.unique(labels[several], return_inverse=True)[1]
    return people


class Centers(NamedTuple):
    """Where each image's target is pulled to.

    Attributes:
        row: Each image's row of ``vectors``, or -1 to leave its target as it is. A batch of
            mmpretrain's does not number its images, so for such a dataset it is each label's.
        vectors: Unit directions, in float16.
        own: For a student that keeps its space, the μ that it gave each image at the start. Those
            stand in for the teacher's, and the ``vectors`` are their centres.
    """

    row: Tensor
    vectors: Tensor
    own: Tensor | None = None

    @classmethod
    def of(cls, mu: Tensor, kappa: Tensor, people: np.ndarray) -> "Centers":
        """Take the mean of each person's faces, weighted by κ."""
        row = torch.from_numpy(people)
        sums = group_sums((mu * kappa[:, None])[row >= 0], row[row >= 0])[0]
        return cls(row, normalize(sums).half())

    @classmethod
    def join(cls, keys: Sequence[Tensor], runs: Sequence["Centers"]) -> "Centers":
        """Put runs of images together, each with the ``keys`` of its images."""
        row, count = torch.full((1 + max(int(own.max()) for own in keys),), -1), 0
        for own, run in zip(keys, runs, strict=True):
            row[own], count = run.row + count * (run.row >= 0), count + len(run.vectors)
        starts = [run.own for run in runs if run.own is not None]
        return cls(
            row, torch.cat([run.vectors for run in runs]), *[torch.cat(starts)] if starts else []
        )

    def pulled(self, mu: Tensor, samples: Samples, pull: float) -> Tensor:
        """Move a batch's targets that share of the way. A blend of two images has no centre."""
        keys = samples.get("index", samples.get("label"))
        mu = mu if self.own is None else self.own[keys].to(mu)
        if keys is None or "shares" in samples or not len(self.vectors):
            return mu
        row = self.row[keys]
        return normalize(mu.lerp(self.vectors[row].to(mu), pull * (row >= 0)[:, None].to(mu)))
