"""Views of an image: itself, its mirror and damaged copies."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.datasets.dataset import own_random_state
from mmhyperface.datasets.degradations import FITTED_KINDS, RandomDegrade
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.inference.embedding import image_batches
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.people.splitting import People
from mmhyperface.structures.embedding import FaceEmbedding

CLEAN = 2
"""The first views are the image and its mirror. The others are damaged."""
Damage = Callable[[np.ndarray], np.ndarray]


def views_of(
    images: Tensor, indices: list[int], count: int, seed: int, damage: Damage | None = None
) -> Tensor:
    """Return ``count`` views of each image in a row. They follow from its index and the seed."""
    views, damaged = [], damage or RandomDegrade(kinds=FITTED_KINDS).apply
    with own_random_state():
        for index, image in zip(indices, images.permute(0, 2, 3, 1).numpy(), strict=True):
            np.random.seed([index, seed])
            sides = [image, np.ascontiguousarray(image[:, ::-1])]
            views += [*sides, *(damaged(sides[(index + n) % 2]) for n in range(count - CLEAN))]
    return torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2)


def shown(count: int) -> list[int]:
    """The views that stand for faces as they come: the image, and its damaged copies."""
    return [0, *range(CLEAN, count)]


def embed_shown(
    model: FaceModel,
    faces: FaceSet,
    people: People,
    title: str,
    copies: int = 1,
    damage: Damage | None = None,
    flip: bool = False,
) -> FaceEmbedding:
    """Embed people's images and their damaged ``copies``, as ``(n, 1 + copies, …)``."""
    parts, count = [], CLEAN + copies
    for read, images in image_batches(
        faces, people.rows, title, usual_batch_size() // (1 + copies)
    ):
        views = views_of(images, read, count, 0, damage).unflatten(0, (-1, count))[:, shown(count)]
        with evaluating(model):
            parts.append(model.embed(views.flatten(0, 1).to(model.device), flip))
    return FaceEmbedding.join(parts).map(lambda own: own.unflatten(0, (-1, 1 + copies)))
