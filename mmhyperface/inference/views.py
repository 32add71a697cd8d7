"""People to fit on or to judge by, whether they have labels or not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.datasets.sources.face_set import FaceSet, sample_people
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import image_batches
from mmhyperface.kappa.targets import FEWEST_PEOPLE
from mmhyperface.kappa.views import CLEAN, views_of
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.people.grouping import find_people
from mmhyperface.people.pairs import PAIRS_OF_A_KIND, Pairs, has_mate, mixed_pairs, sample_pairs
from mmhyperface.scoring.tempering import fit_tempering, presumed_tempering
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.tempering import Tempering

SHOWN = [0, CLEAN]
"""Among the views of an image: itself, and a damaged copy."""
MOST_JUDGED = 1500


class People(NamedTuple):
    """Images, and who they show.

    Attributes:
        kind: ``"labels"``; ``"clusters"`` of embeddings; or ``"views"``, if nobody occurs twice,
            so that an image's only mate is its damaged copy.
        rows: The images.
        labels: Their people.
    """

    kind: str
    rows: np.ndarray
    labels: np.ndarray

    def select(self, which: np.ndarray) -> "People":
        return People(self.kind, self.rows[which], self.labels[which])

    def with_mates(self) -> "People":
        return self if self.kind == "views" else self.select(has_mate(self.labels))

    def pairs(self) -> dict[str, Pairs]:
        """Draw ``clean`` and ``mixed`` pairs, over two rows an image as in ``SHOWN``."""
        if self.kind != "views":
            return mixed_pairs(self.labels, len(SHOWN))
        labels, rng = self.labels.repeat(len(SHOWN)), np.random.default_rng(0)
        return dict(mixed=sample_pairs(labels, PAIRS_OF_A_KIND, rng))

    def tempering(self, mu: Tensor, kappa: Tensor) -> Tempering:
        """Fit one on these images' ``SHOWN`` views."""
        if self.kind == "views":
            return presumed_tempering(float(kappa[:, 0].median()))
        return fit_tempering(mu.numpy(), kappa.numpy(), self.labels, cautious=True)


def labelled_people(faces: FaceSet) -> People:
    if len(people := sample_people(faces, MOST_JUDGED)) < FEWEST_PEOPLE:
        raise InputError(
            f"{faces.source} has {len(people)} people with two images or more, and --val needs "
            f"{FEWEST_PEOPLE}; fifty are better. Give each person a folder, or a label."
        )
    rows = np.concatenate(people)
    return People("labels", rows, np.array([faces.label(row) for row in rows.tolist()]))


def found_people(mu: Tensor, fewest: int = FEWEST_PEOPLE) -> People:
    """Cluster embeddings, ``(n, d)``. Only the rows of people who occur twice are kept."""
    rows, labels = np.arange(len(mu)), find_people(normalize(mu), fewest)
    return (
        People("views", rows, rows)
        if labels is None
        else People("clusters", rows, labels).with_mates()
    )


def embed_shown(
    model: FaceModel, faces: FaceSet, indices: Sequence[int], title: str
) -> tuple[Tensor, Tensor | None]:
    """Return μ ``(n, 2, d)`` and any raw κ ``(n, 2)`` of each image and its damaged copy."""
    parts = []
    for read, images in image_batches(faces, indices, title, usual_batch_size() // len(SHOWN)):
        views = views_of(images, read, CLEAN + 1, 0).unflatten(0, (len(read), -1))[:, SHOWN]
        with evaluating(model):
            parts.append(model.embed_once(views.flatten(0, 1).to(model.device)))
    mu, kappa, _ = FaceEmbedding.join(parts)
    shape = -1, len(SHOWN)
    return mu.unflatten(0, shape), None if kappa is None else kappa.view(shape)
