"""Finding faces and their five points in a photo."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmhyperface.datasets.sources.scrfd import Scrfd
from mmhyperface.datasets.sources.searching import find_faces
from mmhyperface.errors import InputError
from mmhyperface.io.hub import local_file

REPOSITORY, FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
_IN_A_FOLDER = FILE, "det_*.onnx", "scrfd*.onnx"


class Found(NamedTuple):
    """The faces in a photo, the largest first: ``(n, 4)``, ``(n, 5, 2)`` and ``(n,)``."""

    boxes: np.ndarray
    points: np.ndarray
    scores: np.ndarray


def _weights(source: str | Path) -> Path:
    fetched = source == "yunet" and not Path(source).exists()
    path = local_file(f"hf://{REPOSITORY}@{REVISION}/{FILE}" if fetched else source)
    inside = (own for pattern in _IN_A_FOLDER for own in sorted(path.glob(pattern)))
    if not (path := next(inside, path / FILE) if path.is_dir() else path).is_file():
        raise InputError(
            f"There is no detector {path}. Give {FILE}, an SCRFD file, their folder, or 'yunet'."
        )
    return path


class _YuNet:
    """OpenCV's detector (Wu, Peng and Yu, 2023), as a ``searching.Network``."""

    possible, likely, sure, side, look = 0.5, 0.8, 0.9, 1280, 96

    def __init__(self, path: Path) -> None:
        try:
            self._network = cv2.FaceDetectorYN.create(str(path), "", (64, 64), self.possible)
            self(np.zeros((64, 64, 3), dtype=np.uint8))
        except cv2.error:
            raise InputError(f"OpenCV cannot run {path} as YuNet. Give {FILE}.") from None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        self._network.setInputSize(image.shape[1::-1])
        found: Any = self._network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        if found is None:
            return np.zeros((0, 15))
        found[:, 2:4] += found[:, :2]
        return found


class Detector:
    """``source`` is YuNet's or SCRFD's ``.onnx``, its folder, or ``"yunet"`` to fetch that once."""

    def __init__(self, source: str | Path) -> None:
        path = self.path = _weights(source)
        yunet = "yunet" in path.name or b"obj_32" in path.read_bytes()  # One of its outputs.
        self._network = _YuNet(path) if yunet else Scrfd(path)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Detector, (self.path,)  # For a loader's workers.

    def find(self, image: np.ndarray) -> Found:
        """Find every face in an RGB photo, whatever its size and whichever way up it is."""
        rows = find_faces(self._network, image)
        rows = rows[np.argsort(-(rows[:, 2:4] - rows[:, :2]).prod(axis=1))]
        return Found(rows[:, :4], rows[:, 4:14].reshape(-1, 5, 2), rows[:, 14])
