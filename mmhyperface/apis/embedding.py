"""Embedding a set of faces, in memory or streamed to a file."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.dist import barrier, get_dist_info, is_main_process
from torch.utils.data import DataLoader, Dataset

from mmhyperface.compat import keep_freed_memory, on_cpu
from mmhyperface.engine.jobs import load_model
from mmhyperface.errors import InputError
from mmhyperface.formats.bins import FaceBin
from mmhyperface.formats.embeddings import write_embeddings
from mmhyperface.formats.face_set import CHECKED_ON_OPENING, FaceSet, spread
from mmhyperface.formats.faces import open_faces
from mmhyperface.formats.files import check_target
from mmhyperface.formats.npz import write_npz
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.progress import progress_bar, say, tracked

_ROWS_A_PART = 1 << 12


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
            except InputError:
                if not self.skip:
                    raise
        return list(images), np.stack(list(images.values())) if images else None


def usual_batch_size() -> int:
    # On a CPU, larger batches leave the cache and spend a third of their time on page faults.
    return 12 if on_cpu() else 192


def image_batches(
    faces: FaceSet,
    indices: Any,
    title: str,
    batch_size: int | None = None,
    skip_damaged: bool = False,
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield indices with their images, ``(b, 3, 112, 112)``, and show progress."""
    batch_size = batch_size or usual_batch_size()
    # A GPU outruns one decoder. On a CPU, decoding is a small share and workers only take cores.
    workers = 0 if on_cpu() else 4
    keep_freed_memory(get_device())
    batches = DataLoader(
        _Decoded(faces, indices, batch_size, skip_damaged), None, num_workers=workers
    )
    with progress_bar(title, len(indices)) as bar:
        for sound, images in batches:
            if sound:
                yield sound, images.permute(0, 3, 1, 2)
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


def embed(
    model: FaceModel, data: str | Path, flip: bool = True, batch_size: int | None = None
) -> dict[str, np.ndarray]:
    """Embed every face of a folder, a list file, a pack or a ``.bin``, on the model's device.

    Returns:
        ``names`` ``(n,)``, unit ``mu`` ``(n, d)`` and ``norm`` ``(n,)``. From a model with a κ,
        also ``kappa``, which is ready for MLS, and ``kappa_raw``, before tempering.

    Example:
        >>> faces = embed(load_model("student.pth"), "my_faces")
        >>> worst = faces["names"][faces["kappa"].argmin()]
    """
    faces = open_faces(data)
    images = image_batches(faces, range(len(faces)), "Embedding", batch_size)
    return join(embed_batches(model, faces, images, flip))


def _write_parts(
    embedded: Callable[[Any], Iterator[dict[str, np.ndarray]]], parts: dict[Path, range], size: int
) -> None:
    """Embed runs of ``size`` images in one stream, and write each as it ends."""
    paths = {images.start // size: path for path, images in parts.items()}
    indices = np.concatenate([np.arange(r.start, r.stop, dtype=np.int32) for r in parts.values()])
    for number, batches in groupby(embedded(indices), lambda batch: batch.pop("first") // size):
        write_npz(paths[number], join(batches))


def embed_to_file(
    checkpoints: Sequence[str],
    faces: FaceSet,
    out: str,
    flip: bool,
    batch_size: int | None,
    skip_damaged: bool,
    keep_raw: bool,
) -> dict[str, Any]:
    """Do what ``mmhyperface embed`` does, and return a summary.

    Finished parts wait in a folder beside the file, so memory stays level and the command resumes.
    """
    check_target(out, *checkpoints, faces.source)
    model, (rank, world_size) = load_model(checkpoints).to(get_device()), get_dist_info()
    batch_size = batch_size or usual_batch_size()
    size = batch_size * math.ceil(min(_ROWS_A_PART, len(faces) / world_size) / batch_size)
    names = [faces.name(index) for index in spread(len(faces), CHECKED_ON_OPENING)]
    origin = model.identity(), model.tempering, faces.source_digest(), names
    stamp = hashlib.sha256(repr([origin, size, flip, skip_damaged, keep_raw]).encode()).hexdigest()
    scratch = Path(out).with_name(f".{Path(out).name}.parts")
    parts = {
        scratch / f"{stamp[:12]}_{start}.npz": range(start, min(start + size, len(faces)))
        for start in range(0, len(faces), size)
    }
    missing = [path for path in parts if not path.is_file()]
    barrier()  # Everyone has seen the same ones.
    if len(missing) < len(parts):
        say(f"Going on from {len(parts) - len(missing)} finished parts of {len(parts)}.")

    def embedded(indices: Any) -> Iterator[dict[str, Any]]:
        for batch in image_batches(faces, indices, "Embedding", batch_size, skip_damaged):
            (arrays,) = embed_batches(model, faces, [batch], flip, keep_raw)
            yield dict(arrays, first=batch[0][0])

    if own := missing[rank::world_size]:
        _write_parts(embedded, {path: parts[path] for path in own}, size)
    barrier()
    if not is_main_process():
        return {}
    if not (paths := [path for path in parts if path.is_file()]):
        raise nothing_read(faces)
    settings: dict[str, Any] = dict(space_id=model.space_id, flip=flip)
    if isinstance(faces, FaceBin):
        settings["issame"] = faces.same
    rows = write_embeddings(
        out, lambda: map(np.load, tracked(paths, "Joining", "part")), **settings
    )
    shutil.rmtree(scratch, ignore_errors=True)
    return dict(
        out=out, images=rows, skipped=len(faces) - rows, dim=model.dim, space_id=model.space_id
    )
