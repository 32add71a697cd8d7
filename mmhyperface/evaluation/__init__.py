"""From embeddings to figures. Only ``metrics`` needs OpenMMLab."""

from mmhyperface.modules import offer_registered

__getattr__ = offer_registered(__name__, "METRICS")
