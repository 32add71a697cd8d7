"""Registered models and their parts."""

from mmhyperface.models.backbones import IResNet, MobileFaceNet, PlainNet, resnet12
from mmhyperface.models.base import FaceEmbedding
from mmhyperface.models.distiller import BEADistiller
from mmhyperface.models.heads import MarginHead, RvMFHead
from mmhyperface.models.losses import KLDiracLoss, VMFKLLoss
from mmhyperface.models.necks import FCNeck, GDCNeck
from mmhyperface.models.recognizer import FaceRecognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.models.teacher import BEATeacher

__all__ = [
    "BEADistiller",
    "BEATeacher",
    "FCNeck",
    "FaceEmbedding",
    "FaceRecognizer",
    "GDCNeck",
    "IResNet",
    "KLDiracLoss",
    "MarginHead",
    "MobileFaceNet",
    "PlainNet",
    "RvMFHead",
    "VMFKLLoss",
    "load_recognizer",
    "resnet12",
]
