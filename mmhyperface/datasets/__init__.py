"""Registered datasets, samplers and transforms, and the ``sources`` that they read."""

from mmhyperface.modules import offer_registered

__getattr__ = offer_registered(__name__, "DATASETS", "DATA_SAMPLERS", "TRANSFORMS")
