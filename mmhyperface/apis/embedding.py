"""Embedding a set of faces, in memory or streamed to a file."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.device import get_device
from mmengine.dist import get_dist_info, is_main_process

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.compat.distributed import claims_out, meet
from mmhyperface.datasets.sources.bins import FaceBin
from mmhyperface.datasets.sources.face_set import CHECKED_ON_OPENING, FaceSet, spread
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.inference.embedding import embed_faces, join, nothing_read
from mmhyperface.io.embeddings import ScoredArrays, write_embeddings
from mmhyperface.io.files import check_target
from mmhyperface.io.npz import write_npz
from mmhyperface.models.base import FaceModel
from mmhyperface.models.teacher import Models, load_model, model_paths
from mmhyperface.progress import say, tracked

_ROWS_A_PART = 1 << 12


def embed(
    model: FaceModel, data: Data, flip: bool = True, batch_size: int | None = None
) -> dict[str, np.ndarray]:
    """Embed every face of a folder, a list file, a pack or a ``.bin``, on the model's device.

    Returns:
        ``names`` and ``people`` ``(n,)``, unit ``mu`` ``(n, d)`` and ``norm`` ``(n,)``. From a
        model with a κ, also ``kappa``, which is ready for MLS, and ``kappa_raw``, before tempering.
        From ``open_faces(..., all_faces=True)``, also each face's ``box``.

    Example:
        >>> faces = embed(load_model("student.pth"), "my_faces")
        >>> worst = faces["names"][faces["kappa"].argmin()]
    """
    faces = open_faces(data)
    arrays = ScoredArrays(join(embed_faces(model, faces, None, flip, False, batch_size), faces))
    arrays.scorer = model.scorer.text
    del arrays["index"]
    return arrays


def _write_parts(
    faces: FaceSet,
    embedded: Callable[[Any], Iterator[dict[str, np.ndarray]]],
    parts: dict[Path, range],
    size: int,
) -> None:
    """Embed runs of ``size`` images in one stream, and write each as it ends."""
    paths = {images.start // size: path for path, images in parts.items()}
    indices = np.concatenate([np.arange(r.start, r.stop, dtype=np.int32) for r in parts.values()])
    for number, batches in groupby(embedded(indices), lambda own: own.pop("index")[0] // size):
        write_npz(paths[number], join(batches, faces))


@claims_out
def embed_to_file(
    model: Models,
    data: Data,
    out: str | Path,
    flip: bool = True,
    batch_size: int | None = None,
    skip_damaged: bool = False,
    keep_raw: bool = False,
) -> dict[str, Any]:
    """Embed a set of any size into an ``.npz``, shared out over any open group of processes.

    Finished parts wait in a folder beside the file, so memory stays level and the call resumes.
    With ``keep_raw``, the file also holds the embeddings of image and mirror apart.
    """
    checkpoints, faces = model_paths(model), open_faces(data, skip_damaged=skip_damaged)
    check_target(out, "embeddings", *checkpoints, *faces.files)
    network, (rank, world_size) = load_model(checkpoints).to(get_device()), get_dist_info()
    batch_size = batch_size or usual_batch_size()
    size = batch_size * math.ceil(min(_ROWS_A_PART, len(faces) / world_size) / batch_size)
    names = [(faces.name(n), faces.person(n)) for n in spread(len(faces), CHECKED_ON_OPENING)]
    origin = network.identity(), network.scorer.stored(), faces.digest, names
    stamp = hashlib.sha256(
        repr([origin, size, flip, faces.skip_damaged, keep_raw]).encode()
    ).hexdigest()
    scratch = Path(out).with_name(f".{Path(out).name}.parts")
    parts = {
        scratch / f"{stamp[:12]}_{start}.npz": range(start, min(start + size, len(faces)))
        for start in range(0, len(faces), size)
    }
    missing = [path for path in parts if not path.is_file()]
    meet()  # No process may write a part until all have listed the missing ones.
    if len(missing) < len(parts):
        say(f"Going on from {len(parts) - len(missing)} finished parts of {len(parts)}.")
    embedded = partial(
        embed_faces, network, faces, flip=flip, keep_raw=keep_raw, batch_size=batch_size
    )
    scratch.mkdir(0o700, exist_ok=True)
    if own := missing[rank::world_size]:
        _write_parts(faces, embedded, {path: parts[path] for path in own}, size)
    meet()
    if not is_main_process():
        return {}
    if not (paths := [path for path in parts if path.is_file()]):
        raise nothing_read(faces)
    settings: dict[str, Any] = dict(space_id=network.space_id, flip=flip)
    settings["scorer"] = network.scorer.text
    if isinstance(faces, FaceBin):
        settings["issame"] = faces.same
    rows = write_embeddings(
        out, lambda: map(np.load, tracked(paths, "Joining", "part")), **settings
    )
    shutil.rmtree(scratch, ignore_errors=True)
    return dict(
        out=str(out),
        images=rows,
        skipped=len(faces) - rows,
        dim=network.dim,
        space_id=network.space_id,
    )
