"""The runner, its hooks and the multi-stage pipeline."""

from mmhyperface.engine.hooks.anchor import AnchorHook
from mmhyperface.engine.hooks.ensemble import EnsembleHook
from mmhyperface.engine.hooks.recognizer import RecognizerHook
from mmhyperface.engine.hooks.tempering import TemperingHook
from mmhyperface.engine.loop import FaceTrainLoop
from mmhyperface.engine.runner import FaceRunner

__all__ = [
    "AnchorHook",
    "EnsembleHook",
    "FaceRunner",
    "FaceTrainLoop",
    "RecognizerHook",
    "TemperingHook",
]
