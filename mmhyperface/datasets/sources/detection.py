"""Finding faces and their five points in a photo, with OpenCV's YuNet (Wu, Peng and Yu, 2023)."""

from pathlib import Path

import cv2
import numpy as np

from mmhyperface.datasets.sources.face_set import CroppedPhotos, FaceSet
from mmhyperface.datasets.sources.landmarks import align_face
from mmhyperface.errors import InputError, located
from mmhyperface.io.hub import local_file
from mmhyperface.io.images import CROP_SIZE

REPOSITORY, FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
_LOWEST_SCORE = 0.8
# YuNet finds faces of about 10 to 300 pixels. The later sizes are for a close-up, and a crowd.
_LONGER_SIDES = 640, 256, 1600


def _weights(source: str | Path) -> Path:
    fetched = source == "yunet" and not Path(source).exists()
    path = local_file(f"hf://{REPOSITORY}@{REVISION}/{FILE}" if fetched else source)
    if not (path := path / FILE if path.is_dir() else path).is_file():
        raise InputError(f"There is no detector {path}. Give {FILE}, its folder, or 'yunet'.")
    return path


class Detector:
    """``source`` is YuNet's ``.onnx`` file, its folder, or ``"yunet"`` to fetch it once."""

    def __init__(self, source: str | Path) -> None:
        path = self._path = _weights(source)
        try:
            self._network = cv2.FaceDetectorYN.create(str(path), "", (64, 64), _LOWEST_SCORE)
            self._network.detect(np.zeros((64, 64, 3), dtype=np.uint8))
        except cv2.error:
            raise InputError(f"OpenCV cannot run {path} as YuNet. Give {FILE}.") from None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Detector, (self._path,)  # For a loader's workers.

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return each face's five points in an RGB photo, ``(faces, 5, 2)``, the largest first."""
        shape = np.array(image.shape[1::-1])
        for scale in dict.fromkeys(min(1, side / shape.max()) for side in _LONGER_SIDES):
            width, height = (shape * scale).round().clip(min=1).astype(int).tolist()
            small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
            self._network.setInputSize((width, height))
            if (
                faces := self._network.detect(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))[1]
            ) is not None:
                faces = faces[np.argsort(-faces[:, 2] * faces[:, 3])]
                return (faces[:, 4:14].reshape(-1, 5, 2) + 0.5) * shape / (width, height) - 0.5
        return np.zeros((0, 5, 2))


class NoFaceError(InputError):
    """A sound photo that shows nobody. Whoever reads a whole set leaves it out."""


class DetectedFaces(CroppedPhotos):
    """The largest face in each of another set's photos. A 112×112 crop stays as it is."""

    def __init__(self, photos: FaceSet, detector: str | Path) -> None:
        super().__init__(photos)
        self._detect = Detector(detector)

    def decode(self, index: int) -> np.ndarray:
        if (photo := self._photos.decode(index)).shape[:2] == (CROP_SIZE, CROP_SIZE):
            return photo
        if not len(found := self._detect(photo)):
            raise NoFaceError(f"No face was found in {self.place(index)}.")
        with located(self.place(index)):
            return align_face(photo, found[0])
