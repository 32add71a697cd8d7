"""What κ should say of each view: how near it lands to its person's centre."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.inference.embedding import image_batches
from mmhyperface.inference.views import CLEAN
from mmhyperface.kappa.centers import (
    PROBE_IMAGES,
    check_class_count,
    check_landing,
    own_center_rank,
)
from mmhyperface.kappa.views import Block, Views
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.people.centers import USUAL_COSINE, center_rank, leave_one_out_centers
from mmhyperface.people.grouping import find_people
from mmhyperface.people.pairs import has_mate
from mmhyperface.people.splitting import FEWEST_PEOPLE

_HALF_TRUSTED = 3
"""A centre from this many other images counts half as much as a sure one."""


class Targets(NamedTuple):
    """The images that κ can learn from.

    Attributes:
        centers: ``"classifier"``, ``"estimated"`` from labels, ``"clusters"`` or ``"views"``.
        rows: Among the stored views, ``(n,)``.
        labels: Their people, ``(n,)``.
        cosines: Of each view to the centre, ``(n, views)``.
        weights: How far each centre is trusted, ``(n,)``.
    """

    centers: str
    rows: np.ndarray
    labels: np.ndarray
    cosines: Tensor
    weights: Tensor

    def select(self, which: np.ndarray) -> "Targets":
        columns: Any = (column[which] for column in self[1:])
        return Targets(self.centers, *columns)


def check_classifier(model: Recognizer, faces: FaceSet) -> None:
    remedy, path = "pass --estimate-centers to fit κ on other people", str(model.source)
    check_class_count(
        path, model.num_classes, faces.source, faces.label(faces.highest_labelled()) + 1, remedy
    )
    probe = [i for i in spread(len(faces), PROBE_IMAGES) if faces.label(i) >= 0]
    read = image_batches(faces, probe, "Checking the centres", None, model)
    batches = (
        dict(inputs=images, data_samples=dict(label=torch.tensor([*map(faces.label, indices)])))
        for indices, images in read
    )
    rank = own_center_rank(model, batches)
    check_landing(rank, 0.9, f"their centres in {path}", f"Or {remedy}.")


def _of_people(
    kind: str, views: Views, mu: Tensor, labels: np.ndarray, model: Recognizer, faces: FaceSet
) -> Targets | None:
    rows = np.flatnonzero(has_mate(labels))
    if len(np.unique(labels[rows])) < FEWEST_PEOPLE:
        return None
    mu, own = mu[rows], torch.from_numpy(labels[rows]).long()
    _, person, counts = own.unique(return_inverse=True, return_counts=True)
    others = (counts[person] - 1).float()
    if kind == "classifier":
        centers = model.centers_of(own.to(model.device), mu.to(model.device)).cpu()
        weights = torch.ones_like(others)
    else:
        centers, weights = leave_one_out_centers(mu, own), others / (others + _HALF_TRUSTED)
    if kind == "estimated":
        probe = spread(len(rows), PROBE_IMAGES)
        check_landing(
            center_rank(mu[probe], centers[probe], own[probe]),
            0.75,
            f"their people's other images in {faces.source}",
            "If its folders are not people, pass --ignore-labels.",
        )

    def cosines(block: Block) -> Tensor:
        return (block.mu * centers[np.searchsorted(rows, block.rows), None]).sum(dim=-1)

    # A lengthened centre can give a "cosine" above 1, which no κ reaches.
    return Targets(kind, rows, labels[rows], views.gather(cosines, rows).clamp(max=0.99), weights)


def _of_views(views: Views) -> Targets:
    def agreement(block: Block) -> Tensor:
        others = normalize(block.mu.sum(dim=1, keepdim=True) - block.mu, dim=-1)
        return (block.mu * others).sum(dim=-1)

    rows = np.arange(len(views))
    cosines = views.gather(agreement)
    cosines *= USUAL_COSINE / cosines[:, :CLEAN].median().clamp(min=USUAL_COSINE)
    return Targets("views", rows, rows, cosines.clamp(max=0.99), torch.ones(len(rows)))


def find_targets(kind: str, views: Views, model: Recognizer, faces: FaceSet) -> Targets:
    """Use the ``kind`` of centres or, if that gives too few people, the best that there is."""
    mu = views.gather(lambda block: normalize(block.mu[:, :CLEAN].sum(dim=1)))
    if kind != "clusters":
        labels = np.array([faces.label(index) for index in views.indices.tolist()])
        if found := _of_people(kind, views, mu, labels, model, faces):
            return found
    damaged = ((block.rows, block.mu[:, CLEAN:]) for block in views.blocks())
    if (people := find_people(mu, FEWEST_PEOPLE, damaged=damaged)) is None:
        return _of_views(views)
    return _of_people("clusters", views, mu, people, model, faces) or _of_views(views)
