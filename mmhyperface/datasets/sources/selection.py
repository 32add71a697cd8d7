"""Writing part of a set with new labels, in a form that training reads."""

import re
from pathlib import Path

import numpy as np

from mmhyperface.datasets.sources.aligned import AlignedFaces
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.packing import pack
from mmhyperface.io.columns import write_csv

# A list is UTF-8 with a line an image, and its backslashes stand for slashes.
_UNLISTABLE = re.compile(r"[\\\n\r\udc80-\udcff]")
_LIST, _PACK = "clean.csv", "clean_crops"
FILES = _LIST, *(f"{_PACK}/{name}" for name in ("train.idx", "train.rec", "property"))
"""All that ``write_selection`` may write in its folder."""


def write_selection(
    folder: Path, faces: FaceSet, indices: np.ndarray, labels: np.ndarray
) -> tuple[Path, Path | None]:
    """Write a list of whole paths or of a pack's keys. Return it, and the pack that it needs.

    Crops that exist only as they are read, and files that no list can name, are packed instead.
    """
    part, listed = Subset(faces, indices), folder / _LIST
    part.labels = labels
    records = next((own.absolute() for own in faces.files if own.suffix.lower() == ".rec"), None)

    def entry(index: int) -> str:
        return path.absolute().as_posix() if (path := part.path(index)) else part.name(index)

    if records and records.name == "train.rec":
        records = records.parent
    every = range(len(part))
    if isinstance(faces, AlignedFaces) or any(map(_UNLISTABLE.search, map(entry, every))):
        return Path(pack(part, folder / _PACK)["out"]), None
    write_csv(listed, ("image", "label"), zip(map(entry, every), labels, strict=True))
    return listed, records
