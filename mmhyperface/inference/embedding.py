"""Running a finished model over a set of faces, with no Runner."""

import sys
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmengine.device import get_device
from torch.utils.data import DataLoader, Dataset

from mmhyperface.compat.devices import on_cpu, usual_batch_size
from mmhyperface.compat.memory import keep_freed_memory
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError, warn
from mmhyperface.io.calibration import check_space
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.people.centers import USUAL_COSINE
from mmhyperface.progress import progress_bar
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding


class Read(NamedTuple):
    """A batch of crops, ``(b, 3, 112, 112)``, and what became of every image that was asked for.

    Attributes:
        found: For each crop's index, in order, how many faces any detector found in its photo.
        errors: Why the others could not be read.
    """

    images: Any
    found: dict[int, int | None]
    errors: dict[int, InputError]


class _Decoded(Dataset):
    """Item ``n`` is the ``n``-th batch."""

    def __init__(self, faces: FaceSet, indices: Sequence[int], size: int) -> None:
        self.faces, self.indices, self.size = faces, indices, size

    def __len__(self) -> int:
        return -(-len(self.indices) // self.size)

    def __getitem__(self, number: int) -> Read:
        images, found, errors = {}, {}, {}
        for index in map(int, self.indices[number * self.size : (number + 1) * self.size]):
            try:
                images[index], found[index] = self.faces.crop(index)
            except InputError as error:
                errors[index] = error.with_traceback(None)
        stack = np.stack([*images.values()]).transpose(0, 3, 1, 2) if images else None
        return Read(stack, found, errors)


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)  # The parent's threads did not come along.


def faces_a_second(function: Callable[[Any], Any], images: Any) -> float:
    """Time a function of one batch, by the best of a few calls. It must wait for its device."""
    return len(images) / min(timeit.repeat(lambda: function(images), number=1, repeat=5))


def read_batches(
    faces: FaceSet, indices: Any, title: str, batch_size: int | None = None, delay: float = 0
) -> Iterator[Read]:
    """Read some faces, whatever goes wrong with them. Progress shows after ``delay`` seconds."""
    batch_size = batch_size or usual_batch_size()
    # A GPU outruns one decoder. On a CPU, decoding is a small share and workers only take cores.
    workers = 0 if on_cpu() else min(4, len(indices) // batch_size // 2)
    # A launcher makes spawning the default, and each such worker would import torch again.
    method = "fork" if sys.platform == "linux" else "spawn"
    keep_freed_memory(get_device())
    batches = DataLoader(
        _Decoded(faces, indices, batch_size),
        None,
        num_workers=workers,
        worker_init_fn=_start_worker,
        multiprocessing_context=method if workers else None,
        generator=torch.Generator(),
    )
    with progress_bar(title, len(indices), delay=delay) as bar:
        for read in batches:
            yield read
            bar.update(len(read.found) + len(read.errors))


def image_batches(
    faces: FaceSet, indices: Any, title: str, batch_size: int | None = None, *models: FaceModel
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield indices with their crops, and stop at an image that the set does not leave out.

    The ``models`` that they are meant for are checked on the first of them.
    """
    for images, found, errors in read_batches(faces, indices, title, batch_size):
        for error in errors.values():
            if not faces.leaves_out(error):
                raise error
        if found:
            for model in models:
                model.notice_collapse(images)
            yield list(found), images


def embed_faces(
    model: FaceModel,
    faces: FaceSet,
    indices: Any = None,
    flip: bool = True,
    keep_raw: bool = False,
    batch_size: int | None = None,
) -> Iterator[dict[str, np.ndarray]]:
    """Yield, in batches, the arrays of an embeddings file and each row's ``index`` in the set."""
    indices = range(len(faces)) if indices is None else indices
    for read, images in image_batches(faces, indices, "Embedding", batch_size, model):
        with evaluating(model):
            arrays = model.embed_arrays(images.to(model.device), flip, keep_raw)
        if faces.boxes is not None:
            arrays["box"] = faces.boxes[read].astype(np.float32)
        names, people = [*map(faces.name, read)], [faces.person(index) or "" for index in read]
        yield dict(names=np.array(names), people=np.array(people), **arrays, index=np.array(read))


def nothing_read(faces: FaceSet) -> InputError:
    return InputError(f"No image of {faces.source} could be read. Run 'inspect' on it.")


def join(batches: Iterable[dict[str, Any]], faces: FaceSet) -> dict[str, np.ndarray]:
    if not (parts := list(batches)):
        raise nothing_read(faces)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def as_embeddings(model: FaceModel, faces: FaceSet, arrays: dict[str, Any]) -> Embeddings:
    """Make a model's mirrored arrays ready to be scored, as its file would be."""
    said = dict(space_id=model.space_id, flip=True, scorer=model.scorer.text)
    return Embeddings(faces.source, dict(arrays, **{k: np.array(v) for k, v in said.items()}))


def stored_faces(
    stored: Embeddings, model: Mapping[str, Any], scorer: Scorer
) -> Iterator[FaceEmbedding]:
    """Yield a file's unit μ and raw κ, if it has the ``dim`` and the ``space_id`` of a model."""
    if stored.dim != model["dim"]:
        raise InputError(
            f"{stored.source} has {stored.dim} dimensions and the model {model['dim']}. Use a "
            "model in the space of the one that made them: see 'mmhyperface distil --space'."
        )
    if "space_id" in stored:
        check_space(str(stored.get("space_id")), model, stored.source, "Embed the photos again.")
    else:
        warn(f"{stored.source} does not name its space, and is taken to be in the model's.")
    if "kappa_raw" in stored:
        kappa = stored.numbers("kappa_raw")
    elif "kappa" in stored:
        kappa = scorer.tempering.raw(stored.numbers("kappa"))
    else:
        kappa = np.full(len(stored), likeliest_kappa(USUAL_COSINE, stored.dim))
    for block in stored.vectors("mu"):
        own, kappa = np.split(kappa, [len(block)])
        yield FaceEmbedding(block / np.linalg.norm(block, axis=1)[:, None], own)
