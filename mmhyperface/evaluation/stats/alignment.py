"""Bringing two embedding spaces together."""

import torch
from torch import Tensor


def degrees_between(a: Tensor, b: Tensor) -> Tensor:
    """Return the angles between unit vectors ``(..., d)``."""
    # The chord keeps its precision at small angles, where acos does not.
    return (2 * ((a - b).norm(dim=-1) / 2).clamp(max=1).asin()).rad2deg()


def procrustes(source: Tensor, target: Tensor) -> Tensor:
    """Return the orthogonal ``(d, d)`` that brings ``source @ R`` nearest to ``target``."""
    left, _, right = torch.linalg.svd((source.T @ target).double())
    return (left @ right).to(source.dtype)
