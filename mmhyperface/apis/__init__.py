"""Whole tasks as functions."""

from mmhyperface.apis.embedding import embed
from mmhyperface.engine.jobs import load_model

__all__ = ["embed", "load_model"]
