"""Fitting a finished model's scorer on people that it never trained on."""

from typing import Any

from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.inference.views import embed_shown
from mmhyperface.models.base import FaceModel
from mmhyperface.people.splitting import People, labelled_people
from mmhyperface.scoring.fitting import fit_scoring

_COPIES = 2
_MOST_IMAGES = 3000


def scoring_people(dataset: FaceDataset) -> People:
    return labelled_people(dataset.faces, "tempering", 2, _MOST_IMAGES)


def fit_on(model: FaceModel, dataset: FaceDataset) -> dict[str, Any]:
    """Fit on a dataset's images, and on copies that its pipeline, if it has one, damages."""
    people = scoring_people(dataset)
    damage = (
        (lambda image: dataset.pipeline(dict(img=image))["img"]) if dataset.transforms else None
    )
    faces = embed_shown(model, dataset.faces, people, "Fitting", _COPIES, damage, model.flip_test)
    return fit_scoring(faces, people.labels)
