"""Every face of some photos, as one set."""

import hashlib
from functools import cached_property

import numpy as np

from mmhyperface.datasets.sources.detection import Detector, Found
from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet, NotOneFaceError
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.landmarks import align_face
from mmhyperface.errors import InputError
from mmhyperface.io.images import CROP_SIZE, encode_image
from mmhyperface.progress import tracked

_WHOLE = Found(np.full((1, 4), np.nan), np.full((1, 5, 2), np.nan), np.ones(1))


class EveryFace(Subset):
    """A row for each face, under its photo's name, the largest first. Detection runs once.

    A 112×112 crop is its own one face. A photo of nobody has one row too, which is left out when
    it is read. So has one that cannot be read, unless ``check`` stops at it.

    Attributes:
        counts: For each row, how many faces its photo shows.
        places: Which of those it is, from 0.
    """

    boxes: np.ndarray

    def __init__(self, photos: FaceSet, detector: Detector, check: bool) -> None:
        found, counts = [], []
        for index in tracked(range(len(photos)), "Detecting", "photo"):
            try:
                photo = photos.decode(index)
            except InputError:
                if check and not photos.skip_damaged:
                    raise
                photo = None
            own = _WHOLE
            if photo is not None and photo.shape[:2] != (CROP_SIZE, CROP_SIZE):
                own = detector.find(photo)
            counts.append(len(own.boxes))
            found.append(own if counts[-1] else _WHOLE)
        super().__init__(photos, rows := np.arange(len(photos)).repeat(np.maximum(counts, 1)))
        self.boxes, self._points, _ = map(np.concatenate, zip(*found, strict=True))
        self.counts, self.places = (
            np.array(counts)[rows],
            np.arange(len(rows)) - rows.searchsorted(rows),
        )
        # A folder's name does not say which of several faces is that person's.
        self.labels[self.counts > 1] = UNLABELLED
        self._last = -1, np.zeros(0)

    @property
    def has_gaps(self) -> bool:
        return True

    @cached_property
    def digest(self) -> str:
        """The photos', with a part for where the faces are before the one of all their bytes."""
        photos, where = self._sets[0].digest, hashlib.sha256(self._points.tobytes()).hexdigest()
        return photos[:32] + where[:16] + photos[32:]

    def photo(self, index: int) -> bytes:
        """Read the whole file that a face is in."""
        return super().encoded(index)

    def person(self, index: int) -> str | None:
        return None if self.counts[index] > 1 else super().person(index)

    def crop(self, index: int) -> tuple[np.ndarray, int | None]:
        if not (count := int(self.counts[index])):
            raise NotOneFaceError(f"No face was found in {self.place(index)}.")
        if self._last[0] != self._indices[index]:
            self._last = int(self._indices[index]), super().decode(index)
        if np.isnan(self.boxes[index, 0]):
            return self._last[1].copy(), None
        try:
            return align_face(self._last[1], self._points[index]), count
        except InputError:
            raise NotOneFaceError(f"A face lies mostly outside {self.place(index)}.") from None

    def decode(self, index: int) -> np.ndarray:
        return self.read(index)

    def encoded(self, index: int) -> bytes:
        return encode_image(self.read(index), ".png")
