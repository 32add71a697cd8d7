"""Class centres, which κ learns from: checking them, and sharing them between models."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from mmhyperface.datasets.access import count_people, source_of
from mmhyperface.errors import InputError
from mmhyperface.models.base import evaluating
from mmhyperface.models.data_preprocessor import labels_of
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.people.centers import center_rank

PROBE_IMAGES = 256


def check_class_count(source: str, centers: int, data: object, people: int, remedy: str) -> None:
    if people > centers:
        raise InputError(
            f"{source} has centres for {centers} people, and {data} has {people}. Is a classifier "
            f"shard missing? Otherwise, {remedy}."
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


def probe_centers(model: Recognizer, batches: Iterable[Any]) -> tuple[Tensor, Tensor, Tensor]:
    """Return μ, the own centre and the label of each image."""
    columns = []
    with evaluating(model):
        for batch in map(model.data_preprocessor, batches):
            labels = labels_of(samples := batch["data_samples"])
            mu = model.embed_batch(batch["inputs"], samples).mu
            columns.append((mu, model.centers_of(labels, mu), labels))
    mu, centers, labels = (torch.cat(column) for column in zip(*columns, strict=True))
    if not (mu.isfinite().all() and centers.isfinite().all()):
        raise InputError(
            "The model's embeddings or centres are not finite, so its own training diverged. "
            "Start from another checkpoint."
        )
    return mu, centers, labels


def own_center_rank(model: Recognizer, batches: Iterable[Any]) -> float:
    """Measure how well a model's classifier fits some clean, labelled images."""
    return center_rank(*probe_centers(model, batches))


def share_centers(model: Recognizer, path: str, dataset: Any, bound: bool) -> Recognizer:
    """Take another checkpoint's classifier and space; return that checkpoint's model.

    A ``bound`` model is held in its space by a teacher or by frozen weights, and cannot move.
    """
    owner = load_recognizer(path, classifier=True)
    if not (shape := (owner.num_classes, owner.dim))[0]:
        raise InputError(f"{path} holds no classifier. Set centers_from to one that does.")
    remedy = "use the data it was trained on"
    check_class_count(path, shape[0], source_of(dataset), count_people(dataset), remedy)
    if shape != model.head.shape:
        raise InputError(
            "{} has centres for {} people in {} dimensions, and this model needs {} in {}. Set "
            "num_classes and the neck's out_channels to match.".format(
                path, *shape, *model.head.shape
            )
        )
    if not bound:
        model.join_space(owner.space_id)
    elif model.space_id != owner.space_id:
        raise InputError(
            f"{path} lives in another space than this model. Set centers_from to the checkpoint "
            "whose classifier it was trained against."
        )
    ours = isinstance(owner.head, MarginHead)
    model.head.load_centers(owner.head.weight if ours else owner.centers_of(torch.arange(shape[0])))
    return owner.to(model.device)
