"""Five-point alignment, as insightface's, and the files that hold the points."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.columns import read_image_table
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.io.names import Files

# Where the eyes, the nose and the corners of the mouth lie in a crop, as x + iy, left first.
_TARGETS = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
_HEADING = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
_WORST_MISFIT, _USUAL_MISFIT = 0.8, 0.15
"""The points of a full profile give about 0.45."""


def _misfit(points: np.ndarray) -> np.ndarray:
    """The share of the targets' spread that no turn, scale and shift of ``(n, 10)`` explains."""
    found, wanted = points.reshape(-1, 5, 2) @ [1, 1j], _TARGETS - _TARGETS.mean()
    found -= found.mean(axis=1, keepdims=True)
    spreads = np.linalg.norm(found, axis=1).clip(min=1e-9) * np.linalg.norm(wanted)
    return 1 - np.abs(found.conj() @ wanted / spreads) ** 2


def downwards(points: np.ndarray) -> np.ndarray:
    """From between the eyes to the middle of the mouth, for ``(..., 5)`` points as ``x + iy``."""
    return points @ [-0.5, -0.5, 0, 0.5, 0.5]


def warp(image: np.ndarray, factor: complex, shift: complex, size: tuple[int, int]) -> np.ndarray:
    """Move each pixel from ``z = x + iy`` to ``factor * z + shift``, in an image of this size."""
    matrix = [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    return cv2.warpAffine(image, np.array(matrix), size)


def align_face(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Cut the 112×112 crop that brings five ``(x, y)`` points nearest to where they belong."""
    found = points.reshape(5, 2) @ [1, 1j]
    height, width = image.shape[:2]
    middle, offsets = found.mean(), found - found.mean()
    inside = 0 <= middle.real < width and 0 <= middle.imag < height
    # The eyes and the mouth both run to the face's right, but for the noise of a profile.
    down = downwards(found)
    crossed = ((found[[1, 4]] - found[[0, 3]]) * down.conj()).imag.max() > abs(down) ** 2 / 4
    if crossed or not (
        inside and np.abs(offsets).max() >= 1 and _misfit(points)[0] < _WORST_MISFIT
    ):
        raise InputError(
            f"the landmarks {points.ravel().tolist()} mark no face in a {width}×{height} image. "
            "Give x and y in pixels of the upright image, for the eyes, nose and mouth corners, "
            "the image's left first."
        )
    # A similarity transform is one complex factor and a shift, so least squares is a division.
    factor = np.vdot(offsets, _TARGETS) / np.vdot(offsets, offsets)
    return warp(image, factor, _TARGETS.mean() - factor * middle, (CROP_SIZE, CROP_SIZE))


def read_landmarks(path: Path, names: Sequence[str], files: Files | None = None) -> np.ndarray:
    """Return ten coordinates for each image, NaN if it has no line.

    A label may come before them, or a score after them: whichever makes the points more like faces.
    """
    table, found = read_image_table(path, names, "image x1 y1 … x5 y5", (10, 11), files)
    heading = [name.casefold() for name in found]
    named = [name for name in heading if name in _HEADING]
    ordered = sorted(named) == sorted(_HEADING)
    # A heading that is one short may lack its first name or its last, so the points must decide.
    if ordered and heading[0] in _HEADING and len(heading) > len(named):
        return np.ascontiguousarray(table[:, [heading.index(name) for name in _HEADING]])
    readings = [table[:, :10], np.where(np.isnan(table[:, 10:]), table[:, :10], table[:, 1:])]
    if ordered:
        readings = [own[:, [named.index(name) for name in _HEADING]] for own in readings]
    if not (listed := ~np.isnan(table[:, 0])).any():
        return np.ascontiguousarray(readings[0])
    by_axis = [own.reshape(-1, 2, 5).transpose(0, 2, 1).reshape(-1, 10) for own in readings]
    misfits = [np.median(_misfit(own[listed])) for own in (*readings, *by_axis)]
    if min(misfits[2:]) < _USUAL_MISFIT < min(misfits[:2]):
        raise InputError(
            f"{path} seems to list five x and then five y, as MTCNN does. Write 'image x1 y1 … x5 "
            "y5' on each line."
        )
    return np.ascontiguousarray(readings[int(misfits[1] < misfits[0] / 2)])
