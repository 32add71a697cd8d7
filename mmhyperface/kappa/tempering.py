"""Tempering a finished model's κ on people that it never trained on."""

from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.inference.views import embed_shown
from mmhyperface.models.base import FaceModel
from mmhyperface.people.splitting import People, labelled_people
from mmhyperface.scoring.scorer import Tempering
from mmhyperface.scoring.tempering import tempering_for

_COPIES = 2
_MOST_IMAGES = 3000


def tempering_people(dataset: FaceDataset) -> People:
    return labelled_people(dataset.faces, "tempering", 2, _MOST_IMAGES)


def temper(model: FaceModel, dataset: FaceDataset, cautious: bool = True) -> Tempering:
    """Fit the tempering on pairs of which half of the images are damaged.

    The damage is the dataset's pipeline or, if it has none, ``RandomDegrade``.
    """
    people = tempering_people(dataset)
    damage = (
        (lambda image: dataset.pipeline(dict(img=image))["img"]) if dataset.transforms else None
    )
    faces = embed_shown(model, dataset.faces, people, "Tempering", _COPIES, damage, model.flip_test)
    return tempering_for(people, faces.mu, faces.kappa, cautious)
