"""Rotating a finished model into another's space."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import check_points, degrees_between, procrustes
from mmhyperface.inference.embedding import embed_faces, join
from mmhyperface.io.files import check_target
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer, save_recognizer

_MOST_DEGREES = 75.0


def embed_alike(models: list[Recognizer], faces: FaceSet, most: int) -> list[Tensor]:
    """Return each model's μ of the same faces, without the mirror."""
    rows, indices = [], spread(len(faces), most)
    for model in models:
        arrays = join(embed_faces(model.to(get_device()), faces, indices, flip=False), faces)
        rows.append(torch.from_numpy(arrays["mu"]))
        model.cpu()
    return rows


def _shared_centers(models: dict[str, Recognizer], most: int) -> list[Tensor]:
    counts = {path: m.num_classes for path, m in models.items()}
    if len(set(counts.values())) > 1 or not all(counts.values()):
        held = " and ".join(f"{path} has centres for {n} people" for path, n in counts.items())
        raise InputError(
            f"{held}, so they share none. Pass --data with faces; no labels are needed."
        )
    rows = torch.tensor(spread(max(counts.values()), most))
    return [model.centers_of(rows) for model in models.values()]


def align(
    model: str | Path,
    to: str | Path,
    out: str | Path,
    data: Data | None = None,
    max_images: int = 20_000,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Rotate a model into the space of ``to``, by their classifiers or by unlabelled faces.

    The result gives the ``degrees`` that remain, on a fifth of the points left out of the fit.
    """
    path, to, most = str(model), str(to), max_images
    faces = None if data is None else open_faces(data, skip_damaged=skip_damaged)
    check_target(out, "a checkpoint", path, to)
    if path == to:
        raise InputError(f"{path} is in its own space already. Give another model to --to.")
    turning, reference = (load_recognizer(p, classifier=True) for p in (path, to))
    if faces is None:
        source, target = _shared_centers({path: turning, to: reference}, most)
    else:
        check_points(min(most, len(faces)), "images", turning.dim)
        source, target = embed_alike([turning, reference], faces, most)
    basis = "centres" if faces is None else "images"
    check_points(len(source), basis, turning.dim)
    # The fitted points always look well aligned, so the angle is measured on a fifth left out.
    held, rest = np.split(np.random.default_rng(0).permutation(len(source)), [len(source) // 5])
    turned = source[held] @ procrustes(source[rest], target[rest])
    unturned = source[held] @ torch.eye(turning.dim, reference.dim)
    before, after = (
        float(degrees_between(normalize(x), target[held]).mean()) for x in (unturned, turned)
    )
    if after > _MOST_DEGREES:
        raise InputError(
            f"{path} is still {after:.0f}° from {to} after the best rotation of their {basis}. "
            "The likely causes are the label order, the channel order and the alignment of the "
            "crops. With --data, no labels are used."
        )
    turning.rotate(procrustes(source, target), reference.space_id)
    save_recognizer(out, turning)
    summary = dict(out=str(out), basis=basis, points=len(source), space_id=turning.space_id)
    skipped = 0 if faces is None else min(most, len(faces)) - len(source)
    return dict(summary, degrees_before=before, degrees=after, skipped=skipped)
