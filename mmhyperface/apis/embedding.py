"""Embedding a set of faces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device

from mmhyperface.engine.jobs import load_model
from mmhyperface.engine.progress import progress_bar
from mmhyperface.errors import InputError
from mmhyperface.formats.embeddings import write_embeddings
from mmhyperface.formats.faces import FaceSet, open_faces
from mmhyperface.models.base import FaceModel, evaluating


def embed(
    model: FaceModel, data: str | Path | FaceSet, flip: bool = True, batch_size: int = 128
) -> dict[str, np.ndarray]:
    """Embed every face of a folder or a list file, on the model's device.

    Returns:
        ``names`` ``(n,)``, unit ``mu`` ``(n, d)`` and ``norm`` ``(n,)``. From a model with a κ,
        also ``kappa``, which is ready for MLS, and ``kappa_raw``, before tempering.

    Example:
        >>> faces = embed(load_model("student.pth"), "my_faces")
        >>> worst = faces["names"][faces["kappa"].argmin()]
    """
    faces = data if isinstance(data, FaceSet) else open_faces(data)
    device, batches = next(model.parameters()).device, []
    with evaluating(model), progress_bar("Embedding", len(faces), unit="face") as bar:
        for start in range(0, len(faces), batch_size):
            images = [faces.read(i) for i in range(start, min(start + batch_size, len(faces)))]
            inputs = torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2)
            mu, kappa, norm = model.embed(inputs, flip)
            batch = dict(mu=mu, norm=norm)
            if kappa is not None:
                batch.update(kappa=model.temper(kappa), kappa_raw=kappa)
            batches.append({key: value.cpu().numpy() for key, value in batch.items()})
            bar.update(len(images))
    arrays = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return dict(names=np.array(faces.names), **arrays)


def embed_to_file(
    checkpoints: Sequence[str],
    data: str,
    out: str,
    flip: bool,
    batch_size: int,
    data_root: str | None,
) -> dict[str, Any]:
    """Do what ``mmhyperface embed`` does, and return its summary."""
    if Path(out).is_dir() or any(
        Path(out).resolve() == Path(p).resolve() for p in (*checkpoints, data)
    ):
        raise InputError(f"--out {out} is a folder or one of the inputs. Name a new .npz file.")
    faces, model = open_faces(data, data_root), load_model(checkpoints)
    arrays = embed(model.to(get_device()), faces, flip, batch_size)
    write_embeddings(out, dict(arrays, space_id=model.space_id, flip=flip))
    return dict(out=out, images=len(faces), dim=model.dim, space_id=model.space_id)
