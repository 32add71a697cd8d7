"""A model from its file alone."""

from pathlib import Path

from mmhyperface.io.checkpoints import read_checkpoint
from mmhyperface.models.conversion import convert_weights
from mmhyperface.models.recognizer import FaceRecognizer
from mmhyperface.models.storage import build_recognizer


def load_recognizer(path: str | Path, classifier: bool = False) -> FaceRecognizer:
    """Load a checkpoint or an insightface ``.onnx`` on the CPU, in eval mode.

    Args:
        path: The file. No config is needed.
        classifier: Also load the classifier, if there is one. Inference does not use it.
    """
    if Path(path).suffix.lower() == ".onnx":
        return convert_weights(Path(path).expanduser())
    return build_recognizer(read_checkpoint(path), path, classifier)
