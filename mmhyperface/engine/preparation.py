"""What happens between loading a checkpoint and the first step of training."""

from collections.abc import Iterable
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor

from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.centers import center_rank
from mmhyperface.io.checkpoints import RECORD, part_of
from mmhyperface.models import BEADistiller, FaceRecognizer, load_recognizer
from mmhyperface.models.base import evaluating
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.models.recognizer import MU_PARTS
from mmhyperface.models.storage import check_fit, make_room_for_rotation

PROBE_IMAGES = 256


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
    given = checkpoint["state_dict"]
    make_room_for_rotation(model, given)
    own = model.state_dict()
    wanted = dict(own)
    if model.head is not None:  # A sharded one is not in the state dict.
        wanted["head.weight"] = torch.empty(model.head.shape, device="meta")
    parts = {"head", "kappa_head"}
    if not exact:
        parts = {part for part in parts if part_of(given, part) and part_of(wanted, part)}
    if not exact and "head" in parts and model.head is not None:
        resized = given["head.weight"].shape != model.head.shape
        if model.head.centers_from or (resized and not model.head.frozen):
            print_log("The checkpoint's classifier is not used.", "current")
            parts.remove("head")
        elif resized:
            raise InputError(
                "it has centres for {} people in {} dimensions, and the model needs {} in {}. "
                "Use the data and the settings that it was trained with.".format(
                    *given["head.weight"].shape, *model.head.shape
                )
            )
    parts |= set(MU_PARTS)
    check_fit(part_of(given, *parts), part_of(wanted, *parts), "the checkpoint")
    stored, settings = checkpoint[RECORD]["model"].get("preprocess"), model.preprocess.settings
    if stored != settings and (exact or not model.trains_mu):
        raise InputError(
            f"the checkpoint was trained with preprocess={stored} and the config has {settings}, "
            "which would change every embedding. Set the model's preprocess to the former."
        )
    checkpoint["state_dict"] = {**own, **part_of(given, *parts)}
    return parts


def check_labels(dataset: FaceDataset, num_classes: int) -> None:
    """Check what can be checked without reading a large pack; the rest is checked as it loads."""
    faces = dataset.faces
    faces.require_labels()
    dataset.num_classes = num_classes
    index = faces.highest_labelled()
    dataset.check_label(index, faces.label(index))


def check_class_count(source: str, centers: int, faces: FaceSet, remedy: str) -> None:
    if (people := faces.label(faces.highest_labelled()) + 1) > centers:
        raise InputError(
            f"{source} has centres for {centers} people, and {faces.source} has "
            f"{people}. Is a classifier shard missing? Otherwise, {remedy}."
        )


def check_landing(rank: float, lowest: float, what: str, remedy: str) -> None:
    """Stop if images are not near their own centres; ``rank`` is from ``center_rank``."""
    if rank < lowest:
        raise InputError(
            f"Images do not land near {what}: an image's own centre is nearer than only "
            f"{rank:.0%} of the others (chance is 50%). The likely causes are the label order (is "
            "this the data that it was trained on, numbered in the same way?), the channel order "
            f"(RGB or BGR) and the alignment of the crops. {remedy}"
        )


def _probe(model: FaceRecognizer, batches: Iterable[Any]) -> tuple[Tensor, Tensor, Tensor]:
    """Return μ, the own centre and the label of each image."""
    assert model.head is not None
    columns = []
    with evaluating(model):
        for batch in map(model.data_preprocessor, batches):
            labels = batch["data_samples"]["label"]
            columns.append((model.embed(batch["inputs"]).mu, model.head.centers(labels), labels))
    mu, centers, labels = (torch.cat(column) for column in zip(*columns, strict=True))
    return mu, centers, labels


def own_center_rank(model: FaceRecognizer, batches: Iterable[Any]) -> float:
    """Measure how well a model's classifier fits some clean, labelled images."""
    return center_rank(*_probe(model, batches))


def share_centers(model: FaceRecognizer, path: str, dataset: FaceDataset) -> FaceRecognizer:
    """Take another checkpoint's classifier and space; return that checkpoint's model."""
    assert model.head is not None
    owner = load_recognizer(path, classifier=True)
    if owner.head is None:
        raise InputError(f"{path} holds no classifier. Set centers_from to one that does.")
    check_class_count(path, owner.head.num_classes, dataset.faces, "use the data it was trained on")
    if owner.head.shape != model.head.shape:
        raise InputError(
            "{} has centres for {} people in {} dimensions, and this model needs {} in {}. Set "
            "num_classes and the neck's out_channels to match.".format(
                path, *owner.head.shape, *model.head.shape
            )
        )
    model.head.load_centers(owner.head.weight)
    model.inherited_space = owner.space_id
    return owner.to(model.device)


def start_kappa(model: Any, dataset: FaceDataset) -> float:
    """Start a new κ head at the teacher's typical κ, or at the likeliest one for the centres."""
    recognizer, batches = recognizer_of(model), dataset.probe(PROBE_IMAGES)
    assert recognizer.kappa_head is not None
    if isinstance(model, BEADistiller):
        moved = map(model.data_preprocessor, batches)
        kappa = float(
            torch.cat([model.target(b["inputs"], b["data_samples"])[1] for b in moved]).median()
        )
    else:
        mu, centers, _ = _probe(recognizer, batches)
        kappa = likeliest_kappa(float((mu * centers).sum(dim=-1).mean()), recognizer.dim)
    recognizer.kappa_head.start_at(kappa)
    return kappa
