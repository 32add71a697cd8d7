"""The benchmarks as registered metrics."""

from mmhyperface.evaluation.metrics.ijb import IJBMetric
from mmhyperface.evaluation.metrics.megaface import MegaFaceMetric
from mmhyperface.evaluation.metrics.mls import MLSMetric

__all__ = ["IJBMetric", "MLSMetric", "MegaFaceMetric"]
