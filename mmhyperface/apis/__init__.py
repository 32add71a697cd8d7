"""Whole tasks as functions and classes."""

from mmhyperface.apis.embedding import embed
from mmhyperface.apis.exporting import export_onnx, publish
from mmhyperface.apis.gallery import Gallery
from mmhyperface.apis.indexing import build_index
from mmhyperface.apis.inferencer import FaceInferencer
from mmhyperface.models.teacher import load_model
from mmhyperface.workflows.auditing import audit
from mmhyperface.workflows.calibrating import calibrate

__all__ = [
    "FaceInferencer",
    "Gallery",
    "audit",
    "build_index",
    "calibrate",
    "embed",
    "export_onnx",
    "load_model",
    "publish",
]
