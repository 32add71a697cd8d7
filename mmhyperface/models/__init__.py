"""Registered models and their parts."""

from mmhyperface.models import baselines, margins
from mmhyperface.models.backbones import IResNet, MobileFaceNet, OnnxBackbone, PlainNet, resnet12
from mmhyperface.models.distiller import BEADistiller
from mmhyperface.models.face_recognizer import FaceRecognizer
from mmhyperface.models.heads import MarginHead, PartialFCHead, PooledRvMFHead, RvMFHead
from mmhyperface.models.loading import load_recognizer
from mmhyperface.models.losses import KLDiracLoss, VMFKLLoss
from mmhyperface.models.necks import FCNeck, FlattenNeck, GDCNeck
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.structures.embedding import FaceEmbedding

__all__ = [
    "BEADistiller",
    "BEATeacher",
    "FCNeck",
    "FaceEmbedding",
    "FaceRecognizer",
    "FlattenNeck",
    "GDCNeck",
    "IResNet",
    "KLDiracLoss",
    "MarginHead",
    "MobileFaceNet",
    "OnnxBackbone",
    "PartialFCHead",
    "PlainNet",
    "PooledRvMFHead",
    "RvMFHead",
    "StockRecognizer",
    "VMFKLLoss",
    "baselines",
    "load_recognizer",
    "margins",
    "resnet12",
]
