from .metrics import (
    IJBMetric as IJBMetric,
    MegaFaceMetric as MegaFaceMetric,
    MLSMetric as MLSMetric,
)
