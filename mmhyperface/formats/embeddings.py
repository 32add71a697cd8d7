"""Stored embeddings: a NumPy ``.npz`` that opens without pickle."""

import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from mmhyperface.errors import InputError
from mmhyperface.formats.files import atomic_path

FORMAT_VERSION = 1


class Embeddings(NamedTuple):
    names: list[str]
    mu: np.ndarray
    kappa: np.ndarray | None


def write_embeddings(
    path: str | Path, batches: Callable[[], Iterable[Mapping[str, np.ndarray]]], **settings: Any
) -> int:
    """Join batches of arrays into one file, holding one batch at a time; return the rows.

    ``batches`` is called once to measure the arrays, and once more for each of them.
    """
    rows, columns = 0, dict[str, tuple[np.dtype, tuple[int, ...]]]()
    for batch in batches():
        rows += len(batch["names"])
        for key, array in batch.items():
            dtype = (
                np.promote_types(columns[key][0], array.dtype) if key in columns else array.dtype
            )
            columns[key] = dtype, array.shape[1:]
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key, (dtype, shape) in columns.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                header = dict(descr=dtype.str, fortran_order=False, shape=(rows, *shape))
                npy.write_array_header_1_0(file, header)
                for batch in batches():
                    file.write(batch[key].astype(dtype).tobytes())
        for key, value in dict(settings, format_version=FORMAT_VERSION).items():
            with archive.open(f"{key}.npy", "w") as file:
                npy.write_array(file, np.asarray(value))
    return rows


def read_embeddings(path: str | Path) -> Embeddings:
    """Read our file, or one made elsewhere with ``names``, ``mu`` and perhaps ``kappa``."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is missing, cut short or no .npz. Write it with 'embed'.")
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {k: file[k] for k in ("names", "mu", "kappa", "format_version") if k in file}
    except (ValueError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Save it again, with names as an array of str."
        ) from None
    if arrays.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{path} has a newer format than this release reads. Upgrade mmhyperface.")
    names, mu, kappa = (arrays.get(key) for key in ("names", "mu", "kappa"))
    if (
        names is None
        or mu is None
        or mu.ndim != 2
        or mu.dtype.kind not in "fi"
        or not len(mu)
        or names.shape != (len(mu),)
        or (kappa is not None and (kappa.size != len(mu) or kappa.dtype.kind not in "fi"))
    ):
        shapes = {key: array.shape for key, array in arrays.items()}
        raise InputError(
            f"{path} has {shapes}. It needs names (n,), mu (n, d) and perhaps kappa (n,)."
        )
    listed = [name.decode() if isinstance(name, bytes) else str(name) for name in names.tolist()]
    sound = np.isfinite(mu).all(axis=1) & mu.any(axis=1)
    if kappa is not None:
        kappa = kappa.reshape(-1)
        sound &= np.isfinite(kappa) & (kappa >= 0)
    if not sound.all():
        raise InputError(
            f"{path}: {listed[int(sound.argmin())]} has a zero or non-finite mu, or a negative or "
            f"non-finite kappa ({(~sound).sum()} images have). Embed them again."
        )
    return Embeddings(listed, mu, kappa)
