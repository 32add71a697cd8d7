"""Making finished models usable: converting them, and rotating them into one space."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.engine.inference import image_batches
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.alignment import degrees_between, procrustes
from mmhyperface.io.files import check_target
from mmhyperface.models import FaceRecognizer, load_recognizer
from mmhyperface.models.conversion import convert_weights
from mmhyperface.models.families import arcface_torch
from mmhyperface.models.storage import attach_classifier, describe, save_recognizer

_MOST_DEGREES = 75.0


def convert(
    weights: str, out: str, classifier: bool, num_classes: int | None, preprocess: dict[str, Any]
) -> dict[str, Any]:
    """Write arcface_torch's weights, and any classifier beside them, as a checkpoint."""
    path = arcface_torch.find_backbone(Path(weights).expanduser())
    check_target(out, path)
    model, centers = convert_weights(path, **preprocess), None
    if classifier and path.suffix.lower() != ".onnx":
        centers = arcface_torch.read_classifier(path.parent, model.dim, num_classes)
    if centers is not None:
        attach_classifier(model, centers)
    save_recognizer(out, model)
    record = describe(model)
    people = 0 if centers is None else len(centers)
    return dict(
        out=out, model=record["model"], dim=model.dim, classes=people, space_id=record["space_id"]
    )


def _shared_images(
    models: list[FaceRecognizer], faces: FaceSet, most: int, skip_damaged: bool
) -> list[Tensor]:
    mus: list[list[Tensor]] = [[] for _ in models]
    for model in models:
        model.to(get_device())
    for _, images in image_batches(
        faces, spread(len(faces), most), "Embedding", None, skip_damaged
    ):
        for model, own in zip(models, mus, strict=True):
            with torch.no_grad():
                own.append(model.embed(images.to(model.device)).mu.cpu())
    for model in models:
        model.cpu()
    return [torch.cat(own) if own else torch.empty(0) for own in mus]


def _shared_centers(models: dict[str, FaceRecognizer], most: int) -> list[Tensor]:
    counts = {path: m.head.num_classes if m.head else 0 for path, m in models.items()}
    if len(set(counts.values())) > 1 or not all(counts.values()):
        held = " and ".join(f"{path} has centres for {n} people" for path, n in counts.items())
        raise InputError(
            f"{held}, so they share none. Pass --data with faces; no labels are needed."
        )
    rows = torch.tensor(spread(max(counts.values()), most))
    return [model.head.centers(rows) for model in models.values() if model.head]


def align(
    path: str, to: str, out: str, faces: FaceSet | None, most: int, skip_damaged: bool
) -> dict[str, Any]:
    """Rotate a model into another's space, by their classifiers or by embeddings of ``faces``."""
    check_target(out, path, to)
    if path == to:
        raise InputError(f"{path} is in its own space already. Give another model to --to.")
    model, reference = (load_recognizer(p, classifier=True) for p in (path, to))
    if model.dim != reference.dim:
        raise InputError(
            f"{path} has {model.dim} dimensions and {to} {reference.dim}; no rotation joins them. "
            "Distil one of them into a student of the other's size first."
        )
    if faces is None:
        source, target = _shared_centers({path: model, to: reference}, most)
    else:
        source, target = _shared_images([model, reference], faces, most, skip_damaged)
    basis = "centres" if faces is None else "images"
    if len(source) < (needed := -(-5 * model.dim // 4)):
        raise InputError(
            f"{len(source)} {basis} cannot fix a rotation in {model.dim} dimensions. Pass --data "
            f"with at least {needed} faces, and better {10 * model.dim}; no labels are needed."
        )
    # The fitted points always look well aligned, so the angle is measured on a fifth left out.
    held, rest = np.split(np.random.default_rng(0).permutation(len(source)), [len(source) // 5])
    turned = source[held] @ procrustes(source[rest], target[rest])
    before, after = (float(degrees_between(x, target[held]).mean()) for x in (source[held], turned))
    if after > _MOST_DEGREES:
        raise InputError(
            f"{path} is still {after:.0f}° from {to} after the best rotation of their {basis}. "
            "The likely causes are the label order, the channel order and the alignment of the "
            "crops. With --data, no labels are used."
        )
    rotation = procrustes(source, target)
    model.rotation = rotation if model.rotation is None else model.rotation @ rotation
    if model.head is not None:
        attach_classifier(model, normalize(model.head.weight, dim=-1) @ rotation)
    model.inherited_space = reference.space_id
    save_recognizer(out, model)
    summary = dict(out=out, basis=basis, points=len(source), space_id=model.space_id)
    skipped = 0 if faces is None else min(most, len(faces)) - len(source)
    return dict(summary, degrees_before=before, degrees=after, skipped=skipped)
