"""Running a finished model over a set of faces, with no Runner."""

import sys
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.device import get_device
from torch.utils.data import DataLoader, Dataset

from mmhyperface.compat.devices import on_cpu, usual_batch_size
from mmhyperface.compat.memory import keep_freed_memory
from mmhyperface.datasets.sources.detection import NoFaceError
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.progress import progress_bar


class _Decoded(Dataset):
    """Item ``n`` is the ``n``-th batch: its sound indices and their images."""

    def __init__(self, faces: FaceSet, indices: Sequence[int], size: int, skip: bool) -> None:
        self.faces, self.indices, self.size, self.skip = faces, indices, size, skip

    def __len__(self) -> int:
        return -(-len(self.indices) // self.size)

    def __getitem__(self, number: int) -> tuple[list[int], Any]:
        images = {}
        for index in self.indices[number * self.size : (number + 1) * self.size]:
            try:
                images[int(index)] = self.faces.read(int(index))
            except InputError as error:
                if not (self.skip or isinstance(error, NoFaceError)):
                    raise
        return list(images), np.stack(list(images.values())) if images else None


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)  # The parent's threads did not come along.


def faces_a_second(function: Callable[[Any], Any], images: Any) -> float:
    """Time a function of one batch, by the best of a few calls. It must wait for its device."""
    return len(images) / min(timeit.repeat(lambda: function(images), number=1, repeat=5))


def image_batches(
    faces: FaceSet,
    indices: Any,
    title: str,
    batch_size: int | None = None,
    skip_damaged: bool = False,
    *models: FaceModel,
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield indices with their images, ``(b, 3, 112, 112)``, and show progress.

    The ``models`` that they are meant for are checked on the first of them.
    """
    batch_size = batch_size or usual_batch_size()
    # A GPU outruns one decoder. On a CPU, decoding is a small share and workers only take cores.
    workers = 0 if on_cpu() else min(4, len(indices) // batch_size // 2)
    # A launcher makes spawning the default, and each such worker would import torch again.
    method = "fork" if sys.platform == "linux" else "spawn"
    keep_freed_memory(get_device())
    batches = DataLoader(
        _Decoded(faces, indices, batch_size, skip_damaged),
        None,
        num_workers=workers,
        worker_init_fn=_start_worker,
        multiprocessing_context=method if workers else None,
        generator=torch.Generator(),
    )
    with progress_bar(title, len(indices)) as bar:
        for sound, images in batches:
            if sound:
                images = images.permute(0, 3, 1, 2)
                for model in models:
                    model.notice_collapse(images)
                yield sound, images
            bar.update(min(batch_size, bar.total - bar.n))


def embed_batches(
    model: FaceModel,
    faces: FaceSet,
    batches: Iterable[tuple[list[int], torch.Tensor]],
    flip: bool,
    keep_raw: bool = False,
) -> Iterator[dict[str, np.ndarray]]:
    for indices, images in batches:
        with evaluating(model):
            arrays = model.embed_arrays(images.to(model.device), flip, keep_raw)
        yield dict(names=np.array([faces.name(index) for index in indices]), **arrays)


def nothing_read(faces: FaceSet) -> InputError:
    return InputError(f"No image of {faces.source} could be read. Run 'inspect' on it.")


def join(batches: Iterable[dict[str, Any]], faces: FaceSet | None = None) -> dict[str, np.ndarray]:
    if not (parts := list(batches)) and faces is not None:
        raise nothing_read(faces)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
