"""Running a frozen network once, on each image and some copies, and keeping that on disk."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dist import get_dist_info, is_main_process
from torch import Tensor

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.sources.face_set import FaceSet, shard_rows
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import image_batches, nothing_read
from mmhyperface.inference.views import views_of
from mmhyperface.models.base import evaluating
from mmhyperface.models.recognizer import Recognizer

_MANY_IMAGES = 2000
_BYTES_AT_ONCE = 1 << 24


class Block(NamedTuple):
    """Some images' ``rows`` among the stored ones, and their ``(n, views, …)``."""

    rows: np.ndarray
    features: Tensor
    mu: Tensor
    norm: Tensor


class Views:
    """What a network made of some images. Only what is asked for is read into memory.

    Attributes:
        count: The views of each image.
        indices: The images that could be read, in the order that they were asked for.
    """

    def __init__(self, folder: Path, count: int, shape: tuple[int, ...], dim: int) -> None:
        self.folder, self.count = folder, count
        shapes = dict(features=shape, mu=(dim,), norm=())
        self._record = np.dtype([(name, "f4", (count, *own)) for name, own in shapes.items()])

    def write(self, rank: int, parts: Iterator[tuple[list[int], tuple[Tensor, ...]]]) -> None:
        indices = []
        with open(self.folder / f"{rank}.bin", "wb", opener=partial(os.open, mode=0o600)) as file:
            for read, columns in parts:
                records = np.empty(len(read), self._record)
                for name, column in zip(self._record.names or (), columns, strict=True):
                    records[name] = column.cpu().reshape(records[name].shape).numpy()
                file.write(records.tobytes())
                indices += read
        np.save(self.folder / f"{rank}.npy", np.array(indices, dtype=np.int64))

    def open(self, world_size: int) -> None:
        parts = [np.load(self.folder / f"{rank}.npy") for rank in range(world_size)]
        self.indices, self._starts = np.concatenate(parts), np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, rows: np.ndarray) -> Block:
        records, size = np.empty(len(rows), self._record), self._record.itemsize
        ranks = np.searchsorted(self._starts, rows, side="right") - 1
        for rank in np.unique(ranks):
            # Not mapped, as the pages that were touched would add up in the process's memory.
            with (self.folder / f"{rank}.bin").open("rb") as file:
                for place in np.flatnonzero(ranks == rank):
                    file.seek((rows[place] - self._starts[rank]) * size)
                    file.readinto(records[place : place + 1].view(np.uint8).data)
        return Block(rows, *(torch.from_numpy(records[n]) for n in self._record.names or ()))

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[Block]:
        rows = np.arange(len(self)) if rows is None else rows
        step = max(1, _BYTES_AT_ONCE // self._record.itemsize)
        return (self.read(rows[start : start + step]) for start in range(0, len(rows), step))

    def gather(self, function: Callable[[Block], Tensor], rows: np.ndarray | None = None) -> Tensor:
        """Join what a function makes of each block."""
        return torch.cat([function(block).clone() for block in self.blocks(rows)])


@contextmanager
def stored_views(
    model: Recognizer,
    faces: FaceSet,
    indices: np.ndarray,
    folder: Path,
    reduce: Callable[[Tensor, Tensor], Tensor] | None,
    seed: int = 0,
) -> Iterator[Views]:
    """Run the model on some faces. Processes share the work, and ``folder`` until the block ends.

    ``reduce`` turns feature maps and norms into what is kept of the maps. Without it, κ is kept.
    """
    count, (rank, world_size) = 3 if len(indices) >= _MANY_IMAGES else 5, get_dist_info()
    blank = torch.ones(1, *model.feature_shape, device=model.device)
    shape = reduce(blank, blank.new_ones(1)).shape[1:] if reduce else ()
    views = Views(folder, count, shape, model.dim)
    own = indices[shard_rows(len(indices), rank, world_size)]

    def parts() -> Iterator[Any]:
        size = max(1, usual_batch_size() // count)
        for read, images in image_batches(faces, own, "Running the model", size, model):
            with evaluating(model):
                ran = model.run(views_of(images, read, count, seed).to(model.device))
                mu, kappa, norm = ran.embedding
                if not norm.isfinite().all():
                    raise InputError(
                        f"The embedding of {faces.place(read[0])} or a neighbour is not finite. "
                        f"Are the weights of {model.source} sound?"
                    )
                columns = reduce(ran.features, norm) if reduce else kappa, mu, norm
            yield read, columns

    folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        views.write(rank, parts())
        meet()
        views.open(world_size)
        meet()  # Nothing is removed before all have opened it.
        if not len(views):
            raise nothing_read(faces)
        yield views
    finally:
        if is_main_process():
            shutil.rmtree(folder, ignore_errors=True)
