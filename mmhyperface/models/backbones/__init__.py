"""Backbones: normalised images in, the last feature map out."""

from mmhyperface.models.backbones.edgenext import FaceEdgeNeXt
from mmhyperface.models.backbones.iresnet import IResNet
from mmhyperface.models.backbones.mobilefacenet import MobileFaceNet
from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.models.backbones.plain import PlainNet
from mmhyperface.models.backbones.resnet import resnet12
from mmhyperface.models.backbones.vit import FaceViT

__all__ = [
    "FaceEdgeNeXt",
    "FaceViT",
    "IResNet",
    "MobileFaceNet",
    "OnnxBackbone",
    "PlainNet",
    "resnet12",
]
