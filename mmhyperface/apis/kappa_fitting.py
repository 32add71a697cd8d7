"""Giving a finished recogniser its κ, from labelled faces or from any photos."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.device import get_device

from mmhyperface.compat.distributed import claims_out
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.io.files import check_target
from mmhyperface.kappa.fitting import EPOCHS, add_head, fit_head
from mmhyperface.kappa.targets import check_classifier, find_targets
from mmhyperface.kappa.views import stored_views
from mmhyperface.models.families.onnx import tapped
from mmhyperface.models.storage import load_recognizer, save_recognizer
from mmhyperface.people.splitting import FEWEST_PEOPLE, sample_people, sample_runs

_CHANNELS = 48
_FEWEST_IMAGES = 8
_LOWEST_LABELLED_SHARE = 0.25


def _choose_head(head: str | None, epochs: int, channels: int, dim: int) -> dict[str, Any]:
    if head == "conv":
        return dict(type="RvMFHead", channels=channels, use_norm=True)
    if head not in (None, "pooled") or (epochs, channels) != (EPOCHS, _CHANNELS):
        raise InputError(
            "The head is 'pooled' or 'conv', and only 'conv' has epochs and channels. To set "
            "those, add --head conv."
        )
    return dict(type="PooledRvMFHead", dim=dim)


def _check_size(images: int, faces: FaceSet) -> None:
    if images < _FEWEST_IMAGES:
        several = sum(len(own) > 1 for own in faces.people())
        raise InputError(
            f"{faces.source} gives {images} faces, and {several} people with two images or more. "
            f"Fitting κ needs {_FEWEST_IMAGES} faces of anybody; thousands are better."
        )


def _labelled_people(faces: FaceSet, max_images: int) -> list[np.ndarray]:
    """Sample the people who have several images, unless that would leave most of the set unused."""
    usable = sum(len(own) for own in faces.people() if len(own) > 1)
    enough = usable >= _LOWEST_LABELLED_SHARE * min(len(faces), max_images)
    return sample_people(faces, max_images) if enough else []


@claims_out
def fit_kappa(
    model: str | Path,
    data: Data,
    out: str | Path,
    max_images: int = 20_000,
    epochs: int = EPOCHS,
    channels: int = _CHANNELS,
    estimate_centers: bool = False,
    skip_damaged: bool = False,
    detector: str | Path | None = None,
    ignore_labels: bool = False,
    head: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Give a finished recogniser a κ and a scorer, leaving its μ as it is.

    Args:
        model: A checkpoint, an ``.onnx``, or published weights.
        data: Faces, labelled or not. A fifth of the people are held out, to judge by.
        out: The checkpoint to write.
        max_images: Of a larger set, this many are sampled.
        epochs: Of the ``"conv"`` head.
        channels: Its width.
        estimate_centers: Ignore the model's classifier, which is of other people than these.
        skip_damaged: Leave out unreadable images.
        detector: Find the face in photos, as for ``FaceInferencer``. It must show one.
        ignore_labels: The folders or labels are not people.
        head: ``"pooled"``, the default, or ``"conv"``.
        seed: Of the damage, and of who is held out.

    Returns:
        What κ learnt from, as ``centers``: the ``"classifier"``; centres ``"estimated"`` from
        labels; ``"clusters"`` of the embeddings; or ``"views"`` of each image, if nobody occurs
        twice. Also the ``tempering``, and the ``eer`` of the people held out.
    """
    faces = open_faces(data, detector=detector, skip_damaged=skip_damaged)
    check_target(out, "a checkpoint", model, *faces.files)
    _check_size(min(len(faces), max_images), faces)
    network = tapped(load_recognizer(model, classifier=True))
    add_head(network, _choose_head(head, epochs, channels, network.dim), seed)
    network.to(get_device())

    people = [] if ignore_labels else _labelled_people(faces, max_images)
    if len(people) < FEWEST_PEOPLE:
        kind, asked = "clusters", sample_runs(len(faces), max_images)
    elif network.num_classes and not estimate_centers:
        kind, asked = "classifier", np.concatenate(people)
        check_classifier(network, faces)
    else:
        kind, asked = "estimated", np.concatenate(people)
    scratch = Path(out).with_name(f".{Path(out).name}.views")
    reduce = getattr(network.kappa_head, "statistics", lambda features, _: features)
    with stored_views(network, faces, asked, scratch, reduce, seed) as views:
        _check_size(len(views), faces)
        found = fit_head(network, views, find_targets(kind, views, network, faces), epochs, seed)
    if not found:
        return {}
    save_recognizer(out, network)
    return dict(out=str(out), skipped=len(asked) - len(views), **found)
