"""The methods that the papers compare themselves with."""

from mmhyperface.baselines.adadistill import AdaDistillLoss
from mmhyperface.baselines.distiller import BaselineDistiller, HydraNeck
from mmhyperface.baselines.methods import AEKD, CAMKD, DGKD, MEAL, TAKD, EffKD, EmbeddingMSE, Hydra
from mmhyperface.baselines.pfe import PairwiseMLSLoss, PFEGHead

__all__ = [
    "AEKD",
    "CAMKD",
    "DGKD",
    "MEAL",
    "TAKD",
    "AdaDistillLoss",
    "BaselineDistiller",
    "EffKD",
    "EmbeddingMSE",
    "Hydra",
    "HydraNeck",
    "PFEGHead",
    "PairwiseMLSLoss",
]
