"""The benchmarks as registered metrics."""

from mmhyperface.evaluation.metrics.ijb import IJBMetric
from mmhyperface.evaluation.metrics.megaface import MegaFaceMetric
from mmhyperface.evaluation.metrics.mls import BinsMetric, MLSMetric

__all__ = ["BinsMetric", "IJBMetric", "MLSMetric", "MegaFaceMetric"]
