"""The methods that the papers compare themselves with."""

from mmhyperface.models.baselines.adadistill import AdaDistillLoss
from mmhyperface.models.baselines.distiller import BaselineDistiller, HydraNeck
from mmhyperface.models.baselines.methods import (
    AEKD,
    CAMKD,
    DGKD,
    MEAL,
    TAKD,
    EffKD,
    EmbeddingMSE,
    Hydra,
)
from mmhyperface.models.baselines.pfe import PairwiseMLSLoss, PFEGHead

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
