"""Searching a whole photo with a network that sees only upright faces of some sizes.

The photo is scanned at several scales for anything that may be a face. Each find then gets a close
look, which confirms it, tells which way up it is, and places its points. Places are ``x + iy``
here, so that one complex factor both scales and turns.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Protocol

import cv2
import numpy as np

from mmhyperface.datasets.sources.landmarks import downwards, warp

# Both networks notice faces that are 12 to 250 pixels wide. So scales may lie four times apart,
# and a step of 3.2 pixels still shows a face of 40.
_SCALES_APART, _LONGEST_STEP, _SMALL_FACE, _LARGE_FACE = 4, 3.2, 32, 256
_USUAL_SIDE, _TILES_SHARE, _MOST_OVERLAP = 640, 64, 0.35
_SHORTEST_SIDE, _FACE_FILLS, _MOST_TILT = 128, 0.75, math.radians(8)


class Network(Protocol):
    """Gives a row for each face in an RGB image: two corners, five points and the score.

    Attributes:
        possible: The lowest score that it reports.
        likely: The score from which a close look counts as a face.
        sure: A score that a face on its side does not reach.
        side: The longest side of an image that it is given.
        look: The side of a close look, at which it places points well.
    """

    possible: float
    likely: float
    sure: float
    side: int
    look: int

    def __call__(self, image: np.ndarray) -> np.ndarray: ...


def _distinct(rows: np.ndarray) -> np.ndarray:
    """Keep the best of the rows whose boxes overlap."""
    boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
    return rows[list(cv2.dnn.NMSBoxes(boxes.tolist(), rows[:, 14].tolist(), 0, _MOST_OVERLAP))]


def _places(rows: np.ndarray) -> np.ndarray:
    return rows[..., 0:14:2] + 1j * rows[..., 1:14:2]


def _leaning(rows: np.ndarray) -> np.ndarray:
    """How far each face is turned clockwise, in radians."""
    return np.angle(downwards(_places(rows)[..., 2:]) / 1j)


def _covers(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether the middle of each of the ``others`` lies near that of each face."""
    apart = _places(rows)[..., :2].mean(-1) - _places(others)[..., :2].mean(-1)
    return np.abs(apart) < (rows[..., 2:4] - rows[..., :2]).max(-1) / 3


class _Search:
    def __init__(self, network: Network, photo: np.ndarray) -> None:
        self._network, self._halves = network, [photo]
        while min(self._halves[-1].shape[:2]) > _SHORTEST_SIDE:
            self._halves.append(cv2.resize(self._halves[-1], None, fx=0.5, fy=0.5))

    def _view(self, middle: complex, step: complex, size: tuple[int, int]) -> np.ndarray:
        """Run the network around a place. One pixel to its right is a ``step`` in the photo."""
        level = int(np.clip(math.log2(abs(step)), 0, len(self._halves) - 1))
        origin, shrunk = middle - step * complex(size[0] - 1, size[1] - 1) / 2, 1 << level
        shift = ((shrunk - 1) * (0.5 + 0.5j) - origin) / step
        rows = self._network(warp(self._halves[level], shrunk / step, shift, size))
        places = origin + step * _places(rows)
        # A box stays parallel to the photo's edges.
        sides = (rows[:, 2:4] - rows[:, :2]) @ (
            [1j, 1] if abs(step.imag) > abs(step.real) else [1, 1j]
        )
        places[:, :2] = places[:, :2].mean(1)[:, None] + np.outer(sides * abs(step), [-0.5, 0.5])
        return np.hstack([places.astype(complex).view(float), rows[:, 14:]])

    def _tiles(self, step: complex) -> Iterator[np.ndarray]:
        sides, middles = [], []
        for length in self._halves[0].shape[1::-1]:
            beyond = length / abs(step) - _TILES_SHARE
            count = max(1, math.ceil(beyond / (self._network.side - _TILES_SHARE)))
            sides.append(32 * math.ceil((beyond / count + _TILES_SHARE) / 32))
            offsets = (np.arange(count) - (count - 1) / 2) * beyond / count
            middles.append((length - 1) / 2 + offsets * abs(step))
        width, height = sides[::-1] if step.imag else sides
        for x, y in itertools.product(*middles):
            yield self._view(complex(x, y), step, (width, height))

    def _look(self, find: np.ndarray, tries: int = 3) -> np.ndarray:
        """Return a find as it is best seen, of four ways up; or no row, if it is no face."""
        seen, side = np.zeros((0, 15)), self._network.look
        middle, size = _places(find)[:2].mean(), max(*(find[2:4] - find[:2]), 1)
        step = size / (_FACE_FILLS * side) * np.exp(1j * _leaning(find))
        for turn in 1, -1, 1j, -1j:
            rows = self._view(middle, step * turn, (side, side))
            seen = np.vstack([seen, rows[_covers(find, rows)]])
            # A face that is upside down can score nearly as well as an upright one.
            if not len(seen) or (turn != 1 and seen[:, 14].max() >= self._network.sure):
                break
        else:  # No closer look was sure, as with a profile, so the scan's own find competes too.
            seen = np.vstack([seen, find])
        best = seen[np.argsort(-seen[:, 14])[:1]]
        best = best[best[:, 14] >= self._network.likely]
        # The networks underrate a tilt, so a face that still leans gets another look.
        tilt = np.abs((_leaning(best) - _leaning(find) + np.pi / 4) % (np.pi / 2) - np.pi / 4)
        again = self._look(best[0], tries - 1) if tries > 1 and (tilt > _MOST_TILT).any() else best
        return again if len(again) else best

    def faces(self, step: complex) -> np.ndarray:
        """Find the faces at this scale and turn, and all larger ones."""
        finds, faces = [*self._tiles(step)], np.zeros((0, 15))
        while min(self._halves[0].shape[:2]) / abs(step) > _LARGE_FACE:
            step *= _SCALES_APART
            # These scales cost little, so they also look for someone who is lying down.
            finds += (rows for turn in (1, 1j, -1j) for rows in self._tiles(step * turn))
        for find in _distinct(np.vstack(finds)):
            if not _covers(faces, find).any():
                faces = np.vstack([faces, self._look(find)])
        return faces


def find_faces(network: Network, photo: np.ndarray) -> np.ndarray:
    """Return a row for each face in an RGB photo, as a ``Network`` does."""
    search, longer = _Search(network, photo), max(photo.shape[:2])
    step = float(np.clip(longer / _USUAL_SIDE, min(1, longer / _SHORTEST_SIDE), _LONGEST_STEP))
    rows = search.faces(step)
    # A scan misses many of the faces that are not upright, so one of them calls for another.
    quarters = np.round(_leaning(rows) / (np.pi / 2)) % 4
    for number, turn in enumerate((1j, -1, -1j), 1):
        if number in quarters or not len(quarters):
            rows = np.vstack([rows, search.faces(step * turn)])
    # Where the faces are small, or none was found, there may be smaller ones.
    if step > 1 and (not len(rows) or min(rows[:, 2] - rows[:, 0]) < _SMALL_FACE * step):
        rows = np.vstack([rows, search.faces(step / 2)])
    return _distinct(rows)
