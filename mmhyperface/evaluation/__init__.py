"""From embeddings to figures. Only ``metrics`` needs OpenMMLab."""

from mmhyperface.modules import lazy_names

__all__, __getattr__, __dir__ = lazy_names(__name__, __file__)
