"""PFE's diagonal Gaussians, each a mean and a precision ``1 / σ²``: both ``(..., d)``."""

from torch import Tensor


def gaussian_likelihood(mu1: Tensor, precision1: Tensor, mu2: Tensor, precision2: Tensor) -> Tensor:
    """Return PFE's mutual likelihood score, without its constant ``−(d / 2) log 2π``."""
    variance = 1 / precision1 + 1 / precision2
    return -((mu1 - mu2).square() / variance + variance.log()).sum(dim=-1) / 2


def fuse_gaussians(mu: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
    """Fuse correlated views, ``(..., n, d)``: each dimension's mean goes by its precisions."""
    return (precision * mu).sum(dim=-2) / precision.sum(dim=-2), precision.mean(dim=-2)
