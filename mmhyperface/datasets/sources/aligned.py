"""Photos as crops: each is aligned as it is read, by its landmarks or by a detector's."""

import hashlib
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.face_set import FaceSet, NoFaceError
from mmhyperface.datasets.sources.joined import Borrowed
from mmhyperface.datasets.sources.landmarks import align_face, read_landmarks
from mmhyperface.errors import InputError, located
from mmhyperface.io.images import CROP_SIZE, encode_image
from mmhyperface.progress import tracked


def _points(landmarks: Any, photos: FaceSet) -> np.ndarray:
    """Return ten coordinates a photo, NaN where there are none."""
    if landmarks is None or not len(photos):
        return np.full((len(photos), 10), np.nan)
    if isinstance(landmarks, str | os.PathLike):
        return read_landmarks(Path(landmarks).expanduser(), photos.names)
    points = np.array(landmarks, dtype=float)
    if points.size != 10 * len(photos) or points.shape[-1] not in (2, 10):
        raise InputError(
            f"The landmarks are {points.shape}, and there are {len(photos)} images. Give five "
            "(x, y) points for each."
        )
    return points.reshape(-1, 10)


class AlignedFaces(Borrowed):
    """A photo without landmarks is left to the detector, which takes its largest face.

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
            f"{self.place(index)} has no landmarks in {self._file or 'the array'}. Add its line, "
            "or leave the image out."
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
            if not (count := len(self._found[index])):
                raise NoFaceError(f"No face was found in {self.place(index)}.")
            points = self._found[index][0]
        by_file = self._file and count is None
        with located(f"{self._file}, for {self.name(index)}" if by_file else self.place(index)):
            return align_face(photo, points), count

    def decode(self, index: int) -> np.ndarray:
        return self.read(index)

    def encoded(self, index: int) -> bytes:
        return encode_image(self.read(index), ".png")


def every_face(photos: FaceSet, detector: Detector) -> Iterator[tuple[int, Any, dict[str, Any]]]:
    """Yield each face's photo, its crop or ``None``, and where it is; a photo's largest first."""
    for index in tracked(range(len(photos)), "Detecting", "photo"):
        with photos.skipping():
            found = detector.find(photo := photos.decode(index))
            for box, points, score in zip(*found, strict=True):
                fields = dict(faces=len(found.boxes), box=box, landmarks=points, score=float(score))
                try:
                    crop = align_face(photo, points)
                except InputError as error:  # Most of this face lies outside the photo.
                    crop, fields["error"] = None, f"{photos.name(index)}: {error}"
                yield index, crop, fields
