"""MegaFace's lists, insightface's noise lists for it, and the devkit's feature files."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, warn
from mmhyperface.io.files import atomic_path
from mmhyperface.io.images import is_image_name
from mmhyperface.io.names import Finder, stem
from mmhyperface.io.tables import clean_name, image_rows
from mmhyperface.io.text import read_json

_FLOAT32_IN_OPENCV = 5


def read_devkit_list(path: Any, names: Sequence[str]) -> tuple[np.ndarray, list[str], list[str]]:
    """Return a JSON list's images, their paths and any ids. Without a list, all are listed."""
    if path is None:
        return np.arange(len(names)), list(names), []
    content = read_json(Path(path).expanduser(), "Give the devkit's list.")
    paths, ids = (content.get(k) if isinstance(content, dict) else None for k in ("path", "id"))
    if not (isinstance(paths, list) and paths and all(isinstance(p, str) for p in paths)) or (
        ids is not None and not (isinstance(ids, list) and len(ids) == len(paths))
    ):
        raise InputError(f"{path} needs a list 'path', and for probes a list 'id' as long.")
    find = Finder(names)
    indices = np.array([find(name, f"{path}, path {n}") for n, name in enumerate(paths, 1)])
    if (repeated := np.bincount(indices) > 1).any():
        raise InputError(f"{path} names {names[int(repeated.argmax())]} twice. Remove one.")
    return indices, paths, [str(person) for person in ids or ()]


def read_noise(path: str | Path | None, names: Sequence[str], components: int) -> np.ndarray:
    """Mark the images that a noise list names by the last ``components`` of their paths."""
    if path is None:
        return np.zeros(len(names), dtype=bool)

    def key(name: str) -> str:  # FaceScrub's own names have spaces, and insightface's have none.
        return "/".join(stem(clean_name(name)).split("/")[-components:]).replace(" ", "_")

    rows = image_rows(Path(path).expanduser(), "image")
    listed = {key(max(row.fields[::-1], key=is_image_name)) for row in rows}
    noisy = np.array([key(name) in listed for name in names])
    if not noisy.any():
        warn(f"{path} names none of the images, which are like {names[0]}. Is it the right list?")
    return noisy


def write_features(folder: Path, names: Sequence[str], features: np.ndarray, suffix: str) -> None:
    """Write one ``<name>_<suffix>.bin`` for each image."""
    header = struct.pack("<4i", features.shape[1], 1, 4, _FLOAT32_IN_OPENCV)
    for name, feature in zip(names, features.astype("<f4"), strict=True):
        relative = clean_name(f"{name}_{suffix}.bin").lstrip("/")
        if relative.startswith("../"):
            raise InputError(f"The features of {name} would lie outside {folder}. Rename it.")
        with atomic_path(folder / relative, bulk=True, private=True) as partial:
            partial.write_bytes(header + feature.tobytes())
