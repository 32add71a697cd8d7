"""From whatever a caller has, files, folders, arrays or PIL images, to aligned crops."""

import os
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.landmarks import align_face, no_landmarks, read_landmarks
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.errors import InputError, InputWarning, located
from mmhyperface.io.images import (
    CROP_SIZE,
    decode_image,
    fit_crop,
    from_array,
    from_pillow,
    read_image_file,
)

_SET_SUFFIXES = ".txt", ".csv", ".tsv", ".lst", ".list", ".rec", ".idx", ".bin"


class Photo(NamedTuple):
    """An image that has not been read yet. ``person`` is its folder or its label, if it has one."""

    name: str
    person: str | None
    load: Callable[[], np.ndarray]


class Crop(NamedTuple):
    """A 112×112 RGB face, or why there is none. ``faces`` counts what a detector found."""

    photo: Photo
    image: np.ndarray | None
    faces: int | None = None
    error: str | None = None


def _decode(read: Callable[[], bytes], name: str) -> np.ndarray:
    try:
        data = read()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    with located(name):
        image = decode_image(data)
    if image is None:
        raise InputError(f"{name} is damaged, or is not an image of a kind that can be read.")
    return image


def _convert(image: Any, name: str, channel_order: str) -> np.ndarray:
    with located(name):
        return (
            from_pillow(image)
            if isinstance(image, Image.Image)
            else from_array(image, channel_order)
        )


def is_set(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _SET_SUFFIXES


def _single_items(inputs: Any) -> Iterator[Any]:
    whole = isinstance(inputs, str | os.PathLike | bytes | Image.Image)
    if whole or (
        isinstance(inputs, np.ndarray) and inputs.ndim != 4 and inputs.dtype.kind not in "UO"
    ):
        yield inputs
    elif isinstance(inputs, Iterable) and not hasattr(inputs, "detach"):
        for item in inputs:
            yield from _single_items(item)
    else:
        raise InputError(
            f"A {type(inputs).__name__} is no image. Give paths, folders, encoded bytes, PIL "
            "images, or NumPy arrays of (height, width, channels)."
        )


def list_photos(inputs: Any, channel_order: str = "rgb") -> list[Photo]:
    """List one input or many, in order. A folder, a list, a pack or a ``.bin`` gives all it has."""
    photos, items = list[Photo](), list(_single_items(inputs))
    for item in items:
        name = f"input {len(photos)}"
        if isinstance(item, bytes):
            photos.append(Photo(name, None, partial(_decode, partial(bytes, item), name)))
        elif isinstance(item, np.ndarray | Image.Image):
            photos.append(Photo(name, None, partial(_convert, item, name, channel_order)))
        elif is_set(path := Path(item).expanduser()):
            # Two folders may each hold a 1.jpg.
            faces, prefix = open_faces(path, check=False), f"{path}/" * (len(items) > 1)
            for index in range(len(faces)):
                name, read = prefix + faces.name(index), partial(faces.encoded, index)
                photos.append(Photo(name, faces.person(index), partial(_decode, read, name)))
        else:
            name, read = str(item), partial(read_image_file, path)
            photos.append(Photo(name, None, partial(_decode, read, name)))
    return photos


def person_name(name: Any) -> str:
    """Spell a name one way, so that a folder's and a typed one agree."""
    return unicodedata.normalize("NFC", str(name))


def _points(landmarks: Any, photos: Sequence[Photo]) -> np.ndarray:
    """Return ten coordinates a photo, NaN where there are none."""
    if landmarks is None:
        return np.broadcast_to(np.nan, (len(photos), 10))
    if isinstance(landmarks, str | os.PathLike):
        names, row = np.unique([photo.name for photo in photos], return_inverse=True)
        return read_landmarks(Path(landmarks).expanduser(), names.tolist())[row]
    points = np.asarray(landmarks, dtype=float)
    if points.size != 10 * len(photos) or points.shape[-1] not in (2, 10):
        raise InputError(
            f"The landmarks are {points.shape}, and there are {len(photos)} images. Give five "
            "(x, y) points for each."
        )
    return points.reshape(-1, 10)


def crop_photos(
    photos: Sequence[Photo], landmarks: Any = None, detector: Detector | None = None
) -> Iterator[Crop]:
    """Align each photo by its landmarks, or else by the detector's. A crop's size needs neither.

    Whatever goes wrong with a photo is warned of, by name, and the others go on.
    """
    resized = []

    def cut(photo: Photo, points: np.ndarray) -> Crop:
        image, faces = photo.load(), None
        if np.isnan(points).any():
            if landmarks is not None and detector is None:
                raise no_landmarks(
                    photo.name, landmarks if np.ndim(landmarks) == 0 else "the array"
                )
            if image.shape[:2] == (CROP_SIZE, CROP_SIZE):
                return Crop(photo, image)
            if detector is None:
                resized.append(f"{photo.name} ({image.shape[1]}×{image.shape[0]})")
                return Crop(photo, fit_crop(image))
            if not len(found := detector(image)):
                return Crop(photo, None, 0, f"No face was found in {photo.name}.")
            points, faces = found[0], len(found)
        with located(photo.name):
            return Crop(photo, align_face(image, points), faces)

    for photo, points in zip(photos, _points(landmarks, photos) if photos else (), strict=True):
        try:
            done = cut(photo, points)
        except InputError as error:
            done = Crop(photo, None, None, str(error))
        if done.error or (done.faces or 0) > 1:
            message = done.error or f"{photo.name} shows {done.faces} faces; the largest was taken."
            warnings.warn(message, InputWarning, stacklevel=1)
        yield done
    if resized:
        more = f" and {len(resized) - 1} more" if len(resized) > 1 else ""
        warnings.warn(
            f"Not {CROP_SIZE}×{CROP_SIZE} crops, so scaled and padded but not aligned: "
            f"{resized[0]}{more}. Give landmarks or a detector.",
            InputWarning,
            stacklevel=1,
        )


def crop_every_face(photo: Photo, detector: Detector) -> Iterator[tuple[Crop, dict[str, Any]]]:
    """Yield a photo's faces, the largest first, with ``box``, ``landmarks`` and ``score``."""
    found = detector.find(image := photo.load())
    for box, points, score in zip(*found, strict=True):
        try:
            with located(photo.name):
                done = Crop(photo, align_face(image, points), len(found.boxes))
        except InputError as error:  # Most of this face lies outside the photo.
            done = Crop(photo, None, len(found.boxes), str(error))
        yield done, dict(box=box, landmarks=points, score=float(score))
