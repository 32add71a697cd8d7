"""Finding faces and their five points in a photo."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmhyperface.datasets.sources.scrfd import Scrfd
from mmhyperface.errors import InputError
from mmhyperface.io.hub import local_file

REPOSITORY, FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
_IN_A_FOLDER = FILE, "det_*.onnx", "scrfd*.onnx"
_LOWEST_SCORE = 0.8
# YuNet finds faces of about 10 to 300 pixels. The later sizes are for a close-up, and a crowd.
_LONGER_SIDES = 640, 256, 1600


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
    """OpenCV's detector (Wu, Peng and Yu, 2023). It gives the same rows as ``Scrfd``."""

    def __init__(self, path: Path) -> None:
        try:
            self._network = cv2.FaceDetectorYN.create(str(path), "", (64, 64), _LOWEST_SCORE)
            self._network.detect(np.zeros((64, 64, 3), dtype=np.uint8))
        except cv2.error:
            raise InputError(f"OpenCV cannot run {path} as YuNet. Give {FILE}.") from None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        shape = np.array(image.shape[1::-1])
        for scale in dict.fromkeys(min(1, side / shape.max()) for side in _LONGER_SIDES):
            width, height = (shape * scale).round().clip(min=1).astype(int).tolist()
            small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
            self._network.setInputSize((width, height))
            found: Any = self._network.detect(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))[1]
            if found is not None:
                found[:, 2:4] += found[:, :2]
                places = (found[:, :14] + 0.5) * np.tile(shape / (width, height), 7) - 0.5
                return np.hstack([places, found[:, 14:]])
        return np.zeros((0, 15))


class Detector:
    """``source`` is YuNet's or SCRFD's ``.onnx``, its folder, or ``"yunet"`` to fetch that once."""

    def __init__(self, source: str | Path) -> None:
        path = self.path = _weights(source)
        yunet = "yunet" in path.name or b"obj_32" in path.read_bytes()  # One of its outputs.
        self._rows = _YuNet(path) if yunet else Scrfd(path)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Detector, (self.path,)  # For a loader's workers.

    def find(self, image: np.ndarray) -> Found:
        """Find every face in an RGB photo."""
        rows = self._rows(image)
        rows = rows[np.argsort(-(rows[:, 2:4] - rows[:, :2]).prod(axis=1))]
        return Found(rows[:, :4], rows[:, 4:14].reshape(-1, 5, 2), rows[:, 14])
