"""Giving a finished recogniser its κ, from labelled faces or from any photos."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.dist import is_main_process

from mmhyperface.datasets.sources.detection import DetectedFaces
from mmhyperface.datasets.sources.face_set import FaceSet, sample_people, sample_runs
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.evaluation.stats.gains import confidence_gains, mixed_pairs
from mmhyperface.evaluation.stats.tempering import fit_tempering, presumed_tempering
from mmhyperface.io.files import check_target
from mmhyperface.models import load_recognizer
from mmhyperface.models.families.onnx import tapped
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import save_recognizer
from mmhyperface.parts import build_part
from mmhyperface.workflows.kappa import heads
from mmhyperface.workflows.kappa.targets import (
    FEWEST_PEOPLE,
    Targets,
    check_classifier,
    find_targets,
)
from mmhyperface.workflows.kappa.views import CLEAN, Views, stored_views

_EPOCHS, _CHANNELS = 3, 48
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 3000
_FEWEST_IMAGES = 8
_LOWEST_LABELLED_SHARE = 0.25
_LOWEST_SPREAD = 0.05


def split_people(targets: Targets, seed: int) -> tuple[Targets, Targets]:
    """Return the images to fit on, and those of the people who are held out."""
    people, counts = np.unique(targets.labels, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(people))
    room = np.searchsorted(np.cumsum(counts[order]), _MOST_HELD_OUT)
    count = max(2, min(room, round(_HELD_OUT_SHARE * len(people))))
    held = np.isin(targets.labels, people[order[:count]])
    return targets.select(~held), targets.select(held)


def _choose_head(head: str | None, epochs: int, channels: int, dim: int) -> dict[str, Any]:
    trained = (epochs, channels) != (_EPOCHS, _CHANNELS)
    if head == "conv" or (head is None and trained):
        return dict(type="RvMFHead", channels=channels, use_norm=True)
    if head not in (None, "pooled") or trained:
        raise InputError("The head is 'pooled' or 'conv', and only 'conv' has epochs and channels.")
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


def temper_and_measure(model: Recognizer, views: Views, held: Targets) -> dict[str, Any]:
    """Set the model's tempering by people that its κ has not seen, and say what κ gains on them."""
    shown = [0, *range(CLEAN, views.count)]
    kappa = heads.predict(model.kappa_head, views, held.rows)[:, shown].numpy()
    if not np.isfinite(kappa).all():
        raise InputError(f"κ did not come out finite. Are the weights of {model.source} sound?")
    if (variation := float(np.log(kappa).std())) < _LOWEST_SPREAD:
        warnings.warn(
            f"κ hardly varies ({variation:.1%} around {np.median(kappa):.0f}), so it says little "
            "about a face. Give more images, of more varied quality.",
            InputWarning,
            stacklevel=1,
        )
    median, eer = float(np.median(kappa[:, 0])), {}
    if held.centers == "views":
        model.tempering = presumed_tempering(median)
    else:
        mu = views.gather(lambda block: block.mu[:, shown], held.rows).numpy()
        norm = views.gather(lambda block: block.norm[:, shown], held.rows).numpy()
        model.tempering = fit_tempering(mu, kappa, held.labels, cautious=True)
        columns = (
            mu.reshape(kappa.size, -1),
            kappa.ravel(),
            model.temper(kappa.ravel()),
            norm.ravel(),
        )
        for name, pairs in mixed_pairs(held.labels, len(shown)).items():
            eer[name] = confidence_gains(pairs, *columns)
    return dict(median_kappa=median, log_kappa_spread=variation, tempering=model.tempering, eer=eer)


def fit_head(
    model: Recognizer, views: Views, targets: Targets, epochs: int = _EPOCHS, seed: int = 0
) -> dict[str, Any]:
    """Fit and temper the model's κ head. Every process calls this, and the first gets figures."""
    head, (fitted, held) = model.kappa_head, split_people(targets, seed)
    if not (pooled := isinstance(head, heads.PooledRvMFHead)):
        heads.fit_by_gradient(head, views, fitted, epochs, seed)
    if not is_main_process():
        return {}
    if pooled:
        heads.level_off(head, targets)
        heads.fit_pooled(head, regression := heads.Regression(views), fitted)
    found = temper_and_measure(model, views, held)
    if pooled:  # It costs nothing to learn from those people too, once they have served.
        heads.fit_pooled(head, regression, held)
    people, held_out = (len(np.unique(part.labels)) for part in (fitted, held))
    counts = dict(images=len(fitted.rows), people=people, held_out_people=held_out)
    return dict(centers=targets.centers, **counts, held_out_images=len(held.rows), **found)


def fit_kappa(
    model: str | Path,
    data: Data,
    out: str | Path,
    max_images: int = 20_000,
    epochs: int = _EPOCHS,
    channels: int = _CHANNELS,
    estimate_centers: bool = False,
    skip_damaged: bool = False,
    detector: str | Path | None = None,
    ignore_labels: bool = False,
    head: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Give a finished recogniser a tempered κ, leaving its μ as it is.

    Args:
        model: A checkpoint, an ``.onnx``, or published weights.
        data: Faces, labelled or not. A fifth of the people are held out, to temper κ.
        out: The checkpoint to write.
        max_images: Of a larger set, this many are sampled.
        epochs: Of the ``"conv"`` head.
        channels: Its width.
        estimate_centers: Ignore the model's classifier, which is of other people than these.
        skip_damaged: Leave out unreadable images.
        detector: Find the face in photos, as for ``FaceInferencer``. One without is left out.
        ignore_labels: The folders or labels are not people.
        head: ``"pooled"`` or ``"conv"``; the latter if ``epochs`` or ``channels`` is changed.
        seed: Of the damage, and of who is held out.

    Returns:
        What κ learnt from, as ``centers``: the ``"classifier"``; centres ``"estimated"`` from
        labels; ``"clusters"`` of the embeddings; or ``"views"`` of each image, if nobody occurs
        twice. Also the ``tempering``, and the ``eer`` of the people held out.
    """
    faces = open_faces(data, check=not skip_damaged)
    check_target(out, model, faces.source)
    faces = DetectedFaces(faces, detector) if detector else faces
    _check_size(min(len(faces), max_images), faces)
    network = tapped(load_recognizer(model, classifier=True))
    settings = network.parts["kappa_head"] = _choose_head(head, epochs, channels, network.dim)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network.kappa_head = new = build_part(settings, in_shape=network.feature_shape)
    network.to(get_device())

    people = [] if ignore_labels else _labelled_people(faces, max_images)
    if len(people) < FEWEST_PEOPLE:
        kind, asked = "clusters", sample_runs(len(faces), max_images)
    elif network.num_classes and not estimate_centers:
        kind, asked = "classifier", np.concatenate(people)
        check_classifier(network, faces, skip_damaged)
    else:
        kind, asked = "estimated", np.concatenate(people)
    scratch = Path(out).with_name(f".{Path(out).name}.views")
    reduce = getattr(new, "statistics", lambda features, _: features)
    with stored_views(network, faces, asked, scratch, reduce, skip_damaged, seed) as views:
        _check_size(len(views), faces)
        found = fit_head(network, views, find_targets(kind, views, network, faces), epochs, seed)
    if not found:
        return {}
    save_recognizer(out, network)
    return dict(out=str(out), skipped=len(asked) - len(views), **found)
