"""insightface's packs of faces.

In a flat pack every key is an image. In a headed one, key 0 has no image, and the images are
followed by one imageless record a person. Their labels are key ranges in float32, which rounds
above 2^24, so the layout is read from where the images stop and never from those labels.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmhyperface.datasets.sources.face_set import CHECKED_ON_OPENING, FaceSet, spread
from mmhyperface.datasets.sources.recordio import RecordFile, write_record
from mmhyperface.errors import InputError
from mmhyperface.io.files import atomic_path, write_bytes
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.io.tables import read_rows, whole_number
from mmhyperface.progress import tracked

_EXACT_IN_FLOAT32 = 1 << 24


def _decode_record(data: bytes) -> Any:
    """Decode by OpenCV, as MXNet does. Training waits on this, and Pillow takes twice as long."""
    try:
        image: Any = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)
    except cv2.error:
        return None


class FacePack(FaceSet):
    """A ``.rec`` of faces, at eight bytes of memory an image. An image's name is its key."""

    decoder = staticmethod(_decode_record)

    def __init__(self, source: Path) -> None:
        self.source, self._records = source, RecordFile(source)
        positions = range(len(self._records.offsets))
        self._first = int(self._imageless(0))
        self._end = len(positions)
        if self._imageless(positions[-1]):
            self._end = bisect_left(positions, True, self._first, key=self._imageless)
        self.headed = bool(self._first)
        if not len(self):
            raise InputError(f"{source} holds no images. Copy the pack and its index again.")
        header = self._records.read(0).labels
        # The header may be rounded, but not by this much.
        last_key = int(self._records.keys[-1])
        if self.headed and len(header) == 2 and header[0] * (1 - 1e-6) > last_key + 1:
            raise InputError(
                f"{source} says that it holds {header[0] - 1:.0f} images, and its index lists "
                f"{len(self)}. Copy {self._records.index_path.name} again."
            )

    def _imageless(self, position: int) -> bool:
        return not self._records.read(position).payload

    def __len__(self) -> int:
        return self._end - self._first

    def name(self, index: int) -> str:
        return str(self._records.keys[self._first + index])

    def place(self, index: int) -> str:
        return self._records.place(self._first + index)

    def encoded(self, index: int) -> bytes:
        return self._records.payload(self._first + index)

    def index_bytes(self) -> Iterator[Any]:
        yield self._records.offsets

    def label(self, index: int) -> int:
        label = self._records.first_label(self._first + index)
        if not (0 <= label <= _EXACT_IN_FLOAT32 and label.is_integer()):
            raise InputError(f"{self.place(index)}: {label} is no label. Number people from 0.")
        return int(label)

    @cached_property
    def labels(self) -> np.ndarray:  # type: ignore[override]
        return np.fromiter(map(self.label, tracked(range(len(self)), "Reading labels")), np.int32)

    @property
    def declared_classes(self) -> int | None:
        """The people that the identity records or the ``property`` file speak of."""
        if identities := len(self._records.offsets) - self._end:
            return identities
        path = self.source.with_name("property")
        rows = read_rows(path) if path.is_file() else []
        return whole_number(rows[0].fields[0]) if rows else None

    @cached_property
    def num_classes(self) -> int:  # type: ignore[override]
        """Exact for a small pack. A large one goes by a sample, or by a higher ``property``."""
        if len(self) <= CHECKED_ON_OPENING or self.declared_classes is None:
            return super().num_classes
        # People may have several identity records. Such a pack is in the order of its labels.
        declared = self.declared_classes if self._end == len(self._records.offsets) else 0
        return max(declared, self.label(self.highest_labelled()) + 1)

    def highest_labelled(self) -> int:
        return max(spread(len(self), CHECKED_ON_OPENING), key=self.label)

    def require_labels(self) -> None:
        """Every record has one."""

    def find(self, name: str) -> int | None:
        """Return the index of the image that has this key."""
        keys, key = self._records.keys, whole_number(name)
        position = bisect_left(keys, key or 0, self._first, self._end)
        return position - self._first if position < self._end and keys[position] == key else None

    def __contains__(self, name: object) -> bool:
        return self.find(str(name)) is not None


def write_pack(path: Path, images: Iterable[tuple[int, bytes]]) -> tuple[int, int]:
    """Write a headed pack from ``(label, encoded image)`` in rising order of label.

    Returns:
        The numbers of images and of classes.
    """
    # The index appears last: without it, nothing takes the pack for a whole one.
    with (
        atomic_path(path.with_suffix(".idx")) as partial_index,
        atomic_path(path, private=True) as partial_pack,
        partial_index.open("w", newline="\n") as index,
        partial_pack.open("wb") as pack,
    ):

        def append(key: int, labels: tuple[int, ...], payload: bytes = b"") -> None:
            index.write(f"{key}\t{pack.tell()}\n")
            write_record(pack, key, labels, payload)

        count, first_keys = 0, list[int]()
        for count, (label, image) in enumerate(images, 1):
            if label >= _EXACT_IN_FLOAT32:
                raise InputError(f"A pack cannot hold the label {label}. Number people from 0.")
            first_keys += [count] * (label + 1 - len(first_keys))
            append(count, (label,), image)
        if not count:
            raise InputError(f"No image could be read, so {path} was not written.")
        append(0, (count + 1, count + 1 + len(first_keys)))
        for key, keys in enumerate(pairwise([*first_keys, count + 1]), count + 1):
            append(key, keys)
        # A folder has one property file, which belongs to its train.rec.
        if path.name == "train.rec" or not path.with_name("train.rec").exists():
            text = f"{len(first_keys)},{CROP_SIZE},{CROP_SIZE}"
            write_bytes(path.with_name("property"), text.encode())
    return count, len(first_keys)
