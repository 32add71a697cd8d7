"""What happens between loading a checkpoint and the first step of training."""

from typing import Any

import numpy as np
import torch
from mmengine.logging import print_log

from mmhyperface.datasets import FaceDataset
from mmhyperface.errors import InputError
from mmhyperface.formats.checkpoints import RECORD, read_checkpoint
from mmhyperface.formats.faces import FaceSet
from mmhyperface.models import BEADistiller, FaceRecognizer
from mmhyperface.models.base import evaluating
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.models.storage import check_fit, part_of

_PROBE_IMAGES = 256


def unwrap(model: Any) -> Any:
    """Return the model inside DDP."""
    return getattr(model, "module", model)


def recognizer_of(model: Any) -> FaceRecognizer:
    """Return the recogniser that a run trains and saves."""
    model = unwrap(model)
    return getattr(model, "student", model)


def fit_weights(model: FaceRecognizer, checkpoint: dict[str, Any], exact: bool) -> set[str]:
    """Complete an earlier stage's weights for ``model``, and return the parts that they bring.

    Unless ``exact``, a stage may add or drop a head, and start a new classifier for new people.
    """
    given, own = checkpoint["state_dict"], model.state_dict()
    parts = {"backbone", "neck", "head", "kappa_head"}
    if not exact:
        parts = {part for part in parts if part_of(given, part) and part_of(own, part)}
        parts |= {"backbone", "neck"}
        if "head" in parts and model.head is not None:
            resized = given["head.weight"].shape != own["head.weight"].shape
            if model.head.centers_from or (resized and not model.head.frozen):
                print_log("The checkpoint's classifier is not used.", "current")
                parts.remove("head")
    check_fit(part_of(given, *parts), part_of(own, *parts), "the checkpoint")
    stored, wanted = checkpoint[RECORD]["model"].get("preprocess"), model.preprocess.settings
    if stored != wanted and (exact or not model.trains_mu):
        raise InputError(
            f"the checkpoint was trained with preprocess={stored} and the config has {wanted}, "
            "which would change every embedding. Set the model's preprocess to the former."
        )
    checkpoint["state_dict"] = {**own, **part_of(given, *parts)}
    return parts


def check_labels(faces: FaceSet, num_classes: int) -> None:
    faces.require_labels()
    if faces.num_classes > num_classes:
        index = int(np.argmax(faces.labels >= num_classes))
        raise InputError(
            f"{faces.place(index)}: label {faces.labels[index]} is out of range for num_classes="
            f"{num_classes}. Number the people from 0, or set num_classes to {faces.num_classes}."
        )


def share_centers(model: FaceRecognizer, path: str) -> None:
    """Take another checkpoint's classifier, and with it that checkpoint's space."""
    assert model.head is not None
    checkpoint = read_checkpoint(path)
    centers = checkpoint["state_dict"].get("head.weight")
    if centers is None:
        raise InputError(f"{path} holds no classifier. Set centers_from to one that does.")
    if centers.shape != model.head.weight.shape:
        raise InputError(
            "{} has centres for {} people in {} dimensions, and this model needs {} in {}. Use "
            "the people and the embedding size that it was trained with.".format(
                path, *centers.shape, *model.head.weight.shape
            )
        )
    model.head.weight.data.copy_(centers)
    model.inherited_space = checkpoint[RECORD]["space_id"]


def start_kappa(model: Any, dataset: FaceDataset) -> float:
    """Start a new κ head at the teacher's typical κ, or at the likeliest one for the centres."""
    recognizer, values = recognizer_of(model), []
    assert recognizer.kappa_head is not None
    with evaluating(model):
        for batch in map(model.data_preprocessor, dataset.probe(_PROBE_IMAGES)):
            if isinstance(model, BEADistiller):
                values.append(model.teacher(batch["inputs"]).kappa)
            else:
                centers = model.head.centers(batch["data_samples"]["label"])
                values.append((model.embed(batch["inputs"]).mu * centers).sum(dim=-1))
    if isinstance(model, BEADistiller):
        kappa = float(torch.cat(values).median())
    else:
        kappa = likeliest_kappa(float(torch.cat(values).mean()), recognizer.dim)
    recognizer.kappa_head.start_at(kappa)
    return kappa
