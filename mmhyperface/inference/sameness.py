"""Judging who is who before anything is pooled under one name."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import Cosine, chosen
from mmhyperface.structures.embedding import FaceEmbedding

_UNLIKE = -0.5
"""Under this log ratio, on average, a face is clearly not the person whom some others show."""
LIKE = 2.5
"""About one stranger in a thousand passes this."""
_GROUPED_AT_ONCE = 5000
_COPY_COSINES = 0.8, 0.9


class _RoughRatio(Cosine):
    """For a model with no fitted ratio: what a cosine says, whichever model it comes from."""

    def _table(self, *sides: Tensor) -> Tensor:
        cosines = super()._table(*sides)
        ratios = np.interp(cosines.cpu(), [0, 0.15, 0.45, 0.9, 0.95], [-5, 0, 2.5, 4.9, 30])
        return torch.from_numpy(ratios).to(cosines)


def judge_of(scorer: Scorer) -> Scorer:
    """Return a scorer of the same model whose number is a log likelihood ratio."""
    return chosen(scorer, "llr") if scorer.ratio else _RoughRatio()


def same_among(people: int) -> float:
    """The log ratio above which a face is one of so many people, and not a stranger like them."""
    return 5 + math.log(max(1, people))


def groups(judge: Scorer, faces: FaceEmbedding, bar: float) -> np.ndarray:
    """Number the faces from 0, so that the mean log ratio between two groups is under the bar."""
    if len(faces.mu) < 2:
        return np.zeros(len(faces.mu), int)
    ratios = judge.matrix(*faces[:2], *faces[:2])
    top = max(ratios.max(), bar)
    distances = scipy.spatial.distance.squareform(top - ratios, checks=False)
    tree = scipy.cluster.hierarchy.linkage(distances, "average")
    return scipy.cluster.hierarchy.fcluster(tree, top - bar, "distance") - 1


def name_strangers(judge: Scorer, faces: FaceEmbedding, people: Sequence[str | None]) -> list[str]:
    """Give the faces that have no person a name that their other frames share."""
    names, nameless = list(people), [row for row, person in enumerate(people) if person is None]
    for start in range(0, len(nameless), _GROUPED_AT_ONCE):
        rows = nameless[start : start + _GROUPED_AT_ONCE]
        found = groups(judge, faces.select(rows), same_among(len(rows)))
        for row, number in zip(rows, found, strict=True):
            names[row] = f"\x02{start + number}"  # Nobody types this character.
    return [*map(str, names)]


def novelty(mu: np.ndarray) -> np.ndarray:
    """Give each of some unit vectors 1, shared out among its near-copies."""
    return 1 / np.interp(mu @ mu.T, _COPY_COSINES, [0, 1]).sum(axis=1)


def one_person(judge: Scorer, faces: FaceEmbedding, first_is_known: bool = False) -> np.ndarray:
    """Mark the faces of the person whom most of them show, or the first does. A tie marks none."""
    group = groups(judge, faces, _UNLIKE)
    if first_is_known:
        return group == group[0]
    sizes = np.bincount(group, novelty(faces.mu))
    leading = sizes > sizes.max() - 0.5
    return leading[group] & (leading.sum() == 1)
