"""Writing any set of faces as a RecordIO pack."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.datasets.sources.packs import write_pack
from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import CROP_SIZE, encode_image
from mmhyperface.progress import tracked

_JPEG_OR_PNG = b"\xff\xd8", b"\x89PNG"


def pack(data: Data, out: str | Path, skip_damaged: bool = False) -> dict[str, Any]:
    """Pack a labelled set. Upright 112×112 JPEG and PNG files go in as they are, others as PNG."""
    path = Path(out) if Path(out).suffix == ".rec" else Path(out) / "train.rec"
    if path.with_suffix(".idx").exists():
        raise InputError(f"{path} exists already. Remove it and its index, or name another --out.")
    faces = open_faces(data, skip_damaged=skip_damaged)
    faces.require_labels()
    faces.num_classes  # noqa: B018  # Each label up to the highest gets a record, so it has a limit.
    for doubt in faces.doubts().values():
        warn(f"{faces.source}: {doubt}")

    def images() -> Iterator[tuple[int, bytes]]:
        for index in map(int, tracked(np.argsort(faces.labels, kind="stable"), "Packing")):
            with faces.skipping():
                image, stored = faces.decode(index), faces.encoded(index)
                usual = stored.startswith(_JPEG_OR_PNG) and b"Exif\0" not in stored[:256]
                if not usual or image.shape[:2] != (CROP_SIZE, CROP_SIZE):
                    stored = encode_image(faces.read(index), ".png")
                yield faces.label(index), stored

    count, classes = write_pack(path, images())
    return dict(out=str(path), images=count, num_classes=classes, skipped=len(faces) - count)
