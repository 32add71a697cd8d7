"""Tempering a finished model's κ on people that it never trained on."""

import numpy as np
import torch

from mmhyperface.datasets.dataset import FaceDataset, collate_faces
from mmhyperface.datasets.degradations import RandomDegrade
from mmhyperface.datasets.sources.face_set import sample_people
from mmhyperface.errors import InputError
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.scoring.tempering import fit_tempering
from mmhyperface.structures.tempering import Tempering

_VIEWS = 3
_MOST_IMAGES = 3000
_IMAGES_AT_ONCE = 16


def tempering_people(dataset: FaceDataset) -> list[np.ndarray]:
    if len(people := sample_people(dataset.faces, _MOST_IMAGES)) < 2:
        raise InputError(
            f"{dataset.faces.source} has {len(people)} people with two images or more, and "
            "tempering needs 2; hundreds are better. Give each person a folder, or a label."
        )
    return people


def temper(model: FaceModel, dataset: FaceDataset, cautious: bool = True) -> Tempering:
    """Fit the tempering on pairs of which half of the images are damaged.

    The damage is the dataset's pipeline or, if it has none, ``RandomDegrade``.
    """
    indices = np.concatenate(tempering_people(dataset))
    clean, damaged, parts = dataset.clean(), dataset.clean(), []
    damaged.transforms, damaged.view = dataset.transforms or [RandomDegrade(prob=1.0)], None
    for start in range(0, len(indices), _IMAGES_AT_ONCE):
        items = [
            (damaged if view else clean)[index, view]
            for index in indices[start : start + _IMAGES_AT_ONCE].tolist()
            for view in range(_VIEWS)
        ]
        images = collate_faces(items)["inputs"].to(model.device)
        with evaluating(model):
            parts.append(model.embed(images, model.flip_test)[:2])
    mu, kappa = (
        torch.cat(column).unflatten(0, (-1, _VIEWS)).cpu().numpy()
        for column in zip(*parts, strict=True)
    )
    labels = np.array([dataset.faces.label(index) for index in indices.tolist()])
    return fit_tempering(mu, kappa, labels, cautious)
