"""Registered datasets, samplers and transforms, and the ``sources`` that they read."""

from mmhyperface.modules import lazy_names

__all__, __getattr__, __dir__ = lazy_names(__name__, __file__)
