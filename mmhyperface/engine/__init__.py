"""The runner, its hooks and the multi-stage pipeline."""

from mmhyperface.engine.ensemble_hook import EnsembleHook
from mmhyperface.engine.loop import FaceTrainLoop
from mmhyperface.engine.recognizer_hook import RecognizerHook
from mmhyperface.engine.runner import FaceRunner

__all__ = ["EnsembleHook", "FaceRunner", "FaceTrainLoop", "RecognizerHook"]
