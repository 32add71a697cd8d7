"""Several images of one person, such as the frames of a burst, as one side of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.inference.sameness import judge_of, novelty, one_person
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.results import Face

_POOLED_SHARE = 0.6
"""Strangers' pooled faces pass a threshold more often than single ones, and their mean score less
often. This mixture of the two keeps the rate, on validation people."""


def embedding_of(faces: Sequence[Any]) -> FaceEmbedding:
    """Stack what the inferencer gave."""
    spread = [face.get("precision", face["kappa_raw"]) for face in faces]
    kappa = None if any(own is None for own in spread) else np.array(spread)
    return FaceEmbedding(np.array([face["mu"] for face in faces]), kappa)


@dataclass
class Frames:
    """Faces of one person, with each one's raw κ and its ``novelty`` among them."""

    faces: FaceEmbedding
    sure: np.ndarray
    novelty: np.ndarray

    @classmethod
    def of(cls, faces: FaceEmbedding) -> "Frames":
        sure = faces.kappa if np.ndim(faces.kappa) == 1 else 1
        return cls(faces, np.asarray(sure), novelty(faces.mu))

    @cached_property
    def shares(self) -> np.ndarray:
        """By the root of κ: on validation people, κ itself left too little to poorer frames."""
        weights = self.sure**0.5 * self.novelty
        return weights / weights.sum()

    @property
    def total_kappa(self) -> float:
        """What the frames are worth together, for the κ floor."""
        return float(np.linalg.norm((self.sure * self.novelty) @ self.faces.mu))

    @cached_property
    def pooled(self) -> FaceEmbedding:
        """One face, with the frames' mean κ: pooling does not remove a drift that they share."""
        mu, kappa, _ = self.faces.map(lambda own: (self.shares @ own)[None])
        return FaceEmbedding(mu / np.linalg.norm(mu), kappa)

    def scores(self, scorer: Scorer, others: Sequence["Frames"]) -> np.ndarray:
        """Score it against other sets. Two single faces get their usual score."""
        faces = FaceEmbedding.join([own.faces for own in others])
        each = self.shares @ scorer.matrix(*self.faces[:2], *faces[:2])
        starts = np.cumsum([0, *(len(own.shares) for own in others[:-1])])
        mean = np.add.reduceat(each * np.concatenate([own.shares for own in others]), starts)
        pooled = FaceEmbedding.join([own.pooled for own in others])
        whole = scorer.matrix(*self.pooled[:2], *pooled[:2])[0]
        return _POOLED_SHARE * whole + (1 - _POOLED_SHARE) * mean


class Gathered(NamedTuple):
    """A set's ``frames`` and tempered ``kappa``, any ``doubt`` of it, and what was ``left_out``."""

    frames: Frames | None
    kappa: float | None
    doubt: str | None
    left_out: list[dict[str, str]]


def gather(faces: Sequence[Face], scorer: Scorer) -> tuple[Frames | None, list[dict[str, str]]]:
    """Return the frames of the person whom most of them show; and the others, with the reason."""
    left_out = [dict(name=face["name"], reason=face["error"]) for face in faces if face["error"]]
    if not (read := [face for face in faces if not face["error"]]):
        return None, left_out
    own = one_person(judge_of(scorer), embedded := embedding_of(read))
    fault = "shows someone else" if own.any() else "is among images of several people"
    others = (face["name"] for face, kept in zip(read, own, strict=True) if not kept)
    left_out += [dict(name=name, reason=f"{name} {fault}.") for name in others]
    return Frames.of(embedded.select(own)) if own.any() else None, left_out
