"""Registered metrics."""

from mmhyperface.evaluation.mls_metric import MLSMetric

__all__ = ["MLSMetric"]
