"""Registered models and their parts."""

from mmhyperface.models import margins
from mmhyperface.models.backbones import (
    FaceEdgeNeXt,
    FaceViT,
    IResNet,
    MobileFaceNet,
    OnnxBackbone,
    PlainNet,
    resnet12,
)
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.face_recognizer import FaceRecognizer
from mmhyperface.models.heads import MarginHead, PartialFCHead, PooledRvMFHead, RvMFHead
from mmhyperface.models.loading import load_recognizer
from mmhyperface.models.losses import KLDiracLoss, VMFKLLoss
from mmhyperface.models.necks import FCNeck, FlattenNeck, GDCNeck, PooledNeck, TokenNeck
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import SCORERS
from mmhyperface.structures.embedding import FaceEmbedding

for _name, _scorer in SCORERS.items():
    MODELS.register_module(_name, module=_scorer)

__all__ = [
    "BEATeacher",
    "FCNeck",
    "FaceEdgeNeXt",
    "FaceEmbedding",
    "FaceEnsemble",
    "FaceRecognizer",
    "FaceViT",
    "FlattenNeck",
    "GDCNeck",
    "IResNet",
    "KLDiracLoss",
    "MarginHead",
    "MobileFaceNet",
    "OnnxBackbone",
    "PartialFCHead",
    "PlainNet",
    "PooledNeck",
    "PooledRvMFHead",
    "RvMFHead",
    "StockRecognizer",
    "TokenNeck",
    "VMFKLLoss",
    "load_recognizer",
    "margins",
    "resnet12",
]
