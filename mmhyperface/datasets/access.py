"""What hooks ask of a training set. Of any but ours, that is only what ``BaseDataset`` has."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate

from mmhyperface.datasets.dataset import FaceDataset, own_random_state
from mmhyperface.datasets.sources.face_set import CHECKED_ON_OPENING, spread
from mmhyperface.errors import InputError

_BATCH_SIZE = 64


def source_of(dataset: Any) -> str:
    """Name a dataset in a message."""
    if isinstance(dataset, FaceDataset):
        return str(dataset.faces.source)
    return getattr(dataset, "data_root", None) or f"the {type(dataset).__name__}"


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    state = random.getstate()
    with own_random_state(), torch.random.fork_rng(devices=[]):
        for start in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            start(seed)
        yield
    random.setstate(state)


def probe(dataset: Any, which: Any, clean: bool = False) -> Iterator[dict[str, Any]]:
    """Yield batches of some images, or of up to so many, evenly spread; the same in every process.

    They are ``clean`` of augmentation only if the dataset is ours.
    """
    indices = spread(len(dataset), which) if isinstance(which, int) else which.tolist()
    if isinstance(dataset, FaceDataset):
        yield from (dataset.clean() if clean else dataset).batches(indices)
        return
    for start in range(0, len(indices), _BATCH_SIZE):
        with _seeded(start):
            items = [dataset[index] for index in indices[start : start + _BATCH_SIZE]]
        yield pseudo_collate(items)


def count_people(dataset: Any, exactly: bool = False) -> int:
    """The rows that a classifier needs. Unless ``exactly``, a large set is only sampled."""
    if isinstance(dataset, FaceDataset):
        (faces := dataset.faces).require_labels()
        return faces.num_classes if exactly else faces.label(faces.highest_labelled()) + 1
    indices = range(len(dataset)) if exactly else spread(len(dataset), CHECKED_ON_OPENING)
    infos = map(dataset.get_data_info, indices) if hasattr(dataset, "get_data_info") else ()
    return 1 + max((int(np.max(info.get("gt_label", -1))) for info in infos), default=-1)


def check_labels(dataset: Any, num_classes: int) -> None:
    """Check what can be checked without reading a large pack; the rest is checked as it loads."""
    if isinstance(dataset, FaceDataset):
        dataset.faces.require_labels()
        dataset.num_classes = num_classes
        dataset.check_label(index := dataset.faces.highest_labelled(), dataset.faces.label(index))
    elif (people := count_people(dataset)) > num_classes:
        raise InputError(
            f"{source_of(dataset)} has the label {people - 1}, and the head has {num_classes} "
            f"classes. Number the people from 0, or set num_classes to {people}."
        )
