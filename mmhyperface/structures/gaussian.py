"""PFE's diagonal Gaussians, each a mean and a precision ``1 / σ²``: both ``(..., d)``."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize


def gaussian_likelihood(mu1: Tensor, precision1: Tensor, mu2: Tensor, precision2: Tensor) -> Tensor:
    """Return PFE's mutual likelihood score, without its constant ``−(d / 2) log 2π``."""
    variance = 1 / precision1 + 1 / precision2
    return -((mu1 - mu2).square() / variance + variance.log()).sum(dim=-1) / 2


class GaussianEmbedding(NamedTuple):
    """What a PFE-G model gives in place of a ``FaceEmbedding``. It has no κ."""

    mu: Tensor
    precision: Tensor
    norm: Tensor

    @property
    def kappa(self) -> None:
        return None

    @staticmethod
    def fuse(parts: Sequence["GaussianEmbedding"]) -> "GaussianEmbedding":
        """Fuse correlated views: each dimension's mean goes by its precisions."""
        mu, precision, norm = map(torch.stack, zip(*parts, strict=True))
        mean = (precision * mu).sum(dim=0) / precision.sum(dim=0)
        return GaussianEmbedding(normalize(mean, dim=-1), precision.mean(dim=0), norm.mean(dim=0))
