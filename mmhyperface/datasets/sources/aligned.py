"""Photos as crops: each is aligned as it is read, by its landmarks or by a detector's."""

import hashlib
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.face_set import FaceSet, NotOneFaceError
from mmhyperface.datasets.sources.joined import Borrowed
from mmhyperface.datasets.sources.landmarks import align_face, read_landmarks
from mmhyperface.errors import InputError, located
from mmhyperface.io.images import CROP_SIZE, encode_image


def _points(landmarks: Any, photos: FaceSet) -> np.ndarray:
    """Return ten coordinates a photo, NaN where there are none."""
    if landmarks is None or not len(photos):
        return np.full((len(photos), 10), np.nan)
    if isinstance(landmarks, str | os.PathLike):
        return read_landmarks(Path(landmarks).expanduser(), photos.names, photos.path)
    points = np.array(landmarks, dtype=float)
    if points.size != 10 * len(photos) or points.shape[-1] not in (2, 10):
        raise InputError(
            f"The landmarks are {points.shape}, and there are {len(photos)} images. Give five "
            "(x, y) points for each."
        )
    return points.reshape(-1, 10)


class AlignedFaces(Borrowed):
    """A photo without landmarks is left to the detector, and must then show one face.

    Args:
        photos: The set to align.
        landmarks: A file of ``image x1 y1 … x5 y5`` lines, or ``(images, 5, 2)`` points.
        detector: It leaves a 112×112 crop as it is.
        check: Stop at once if a photo has no landmarks, and there is no detector.
    """

    def __init__(
        self, photos: FaceSet, landmarks: Any, detector: Detector | None, check: bool
    ) -> None:
        super().__init__([photos], photos.labels)
        self._photos = photos
        self._file = landmarks if isinstance(landmarks, str | os.PathLike) else None
        self._points, self._detector = _points(landmarks, photos), detector
        self._found: dict[int, np.ndarray] = {}
        if check and not detector and (missing := np.isnan(self._points[:, 0])).any():
            raise self._no_landmarks(int(missing.argmax()))

    def _no_landmarks(self, index: int) -> InputError:
        return InputError(
            f"{self.place(index)} has no landmarks in {self._file or 'the array'}. Add a line "
            "whose path is the end of the image's own, or leave the image out."
        )

    @property
    def files(self) -> list[Path]:
        return [*self._photos.files, *([Path(self._file)] if self._file else [])]

    @property
    def has_gaps(self) -> bool:
        return self.skip_damaged or self._detector is not None

    def doubts(self) -> dict[str, str]:
        return self._photos.doubts()

    @cached_property
    def digest(self) -> str:
        """The photos', with a part for how they are aligned before the one of all their bytes."""
        how = hashlib.sha256(self._points.data)
        how.update(self._detector.path.read_bytes() if self._detector else b"")
        return self._photos.digest[:32] + how.hexdigest()[:16] + self._photos.digest[32:]

    def index_bytes(self) -> Iterator[Any]:
        yield from self._photos.index_bytes()
        yield self._points

    def crop(self, index: int) -> tuple[np.ndarray, int | None]:
        photo, points, count = self._photos.decode(index), self._points[index], None
        if np.isnan(points).any():
            if self._detector is None:
                raise self._no_landmarks(index)
            if photo.shape[:2] == (CROP_SIZE, CROP_SIZE):
                return photo, None
            if index not in self._found:
                self._found[index] = self._detector.find(photo).points
            if not (count := len(points := self._found[index])):
                raise NotOneFaceError(f"No face was found in {self.place(index)}.")
            if count > 1:
                raise NotOneFaceError(
                    f"{self.place(index)} shows {count} faces. Cut out the one that is meant, or "
                    "give its --landmarks, which 'detect --json' prints.",
                    count,
                )
        by_file = self._file and count is None
        with located(f"{self._file}, for {self.name(index)}" if by_file else self.place(index)):
            return align_face(photo, points), count

    def decode(self, index: int) -> np.ndarray:
        return self.read(index)

    def encoded(self, index: int) -> bytes:
        return encode_image(self.read(index), ".png")


def every_face(photos: FaceSet, index: int, detector: Detector) -> Iterator[dict[str, Any]]:
    """Yield where each face of a photo is, the largest first, with its ``crop`` or an ``error``."""
    found = detector.find(photo := photos.decode(index))
    for box, points, score in zip(*found, strict=True):
        fields = dict(faces=len(found.boxes), box=box, landmarks=points, score=float(score))
        try:
            fields["crop"] = align_face(photo, points)
        except InputError as error:  # Most of this face lies outside the photo.
            fields["error"] = f"{photos.name(index)}: {error}"
        # A folder's name does not say which of several faces is that person's.
        yield fields | (dict(person=None) if len(found.boxes) > 1 else {})
