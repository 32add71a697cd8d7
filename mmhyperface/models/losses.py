"""Losses on (μ, κ). Each returns a mean over the batch, in float32 or better."""

import math

import scipy  # It loads its parts when they are first used.
import torch
from torch import Tensor, nn

from mmhyperface import vmf
from mmhyperface.registry import MODELS


class WeightedLoss(nn.Module):
    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight


@MODELS.register_module()
class KLDiracLoss(nn.Module):
    """HypersFace's loss: κ learns how near a face lands to its class centre.

    Args:
        radius: The papers use 64. It only adds a constant to the logged loss.
    """

    def __init__(self, radius: float = 1.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.radius, self.loss_weight = radius, loss_weight

    def forward(self, mu: Tensor, kappa: Tensor, center: Tensor) -> Tensor:
        return self.loss_weight * vmf.kl_dirac(mu, kappa, center, self.radius).mean()


@MODELS.register_module()
class VMFKLLoss(WeightedLoss):
    """BEA-KD's loss: ``KL(target ‖ student) / d``.

    Its gradient in μ is about κ times a cosine loss's, and κ grows with ``d``; the division
    keeps the usual learning rates usable.
    """

    def forward(self, mu: Tensor, kappa: Tensor, target_mu: Tensor, target_kappa: Tensor) -> Tensor:
        divergence = vmf.kl_divergence(target_mu, target_kappa, mu, kappa)
        return self.loss_weight * divergence.mean() / mu.shape[-1]


@MODELS.register_module()
class NaturalParameterLoss(WeightedLoss):
    """Another reading of BEA-KD's loss: ``‖κ μ − κ̄ μ̄‖² / d²``, with κ̄ μ̄ the target's."""

    def forward(self, mu: Tensor, kappa: Tensor, target_mu: Tensor, target_kappa: Tensor) -> Tensor:
        error = (kappa[:, None] * mu - target_kappa[:, None] * target_mu) / mu.shape[-1]
        return self.loss_weight * error.square().sum(dim=-1).mean()


@MODELS.register_module()
class DirectionLoss(nn.Module):
    """``1 − cosine`` for μ, which is half the squared distance; and ``VMFKLLoss`` for κ alone.

    In ``VMFKLLoss`` a face pulls on μ by its κ, so the poor faces, on which errors are made,
    teach the least. Here all pull alike.

    Args:
        kappa_weight: Multiplies κ's loss.
    """

    def __init__(self, kappa_weight: float = 1.0) -> None:
        super().__init__()
        self.kappa_loss = VMFKLLoss(kappa_weight)

    def forward(self, mu: Tensor, kappa: Tensor, target_mu: Tensor, target_kappa: Tensor) -> Tensor:
        miss = 1 - (mu * target_mu).sum(dim=-1).mean()
        return miss + self.kappa_loss(mu.detach(), kappa, target_mu, target_kappa)


def likeliest_kappa(mean_cosine: float, dim: int) -> float:
    """Solve ``A(κ) = mean_cosine``, the maximum-likelihood κ, within [1, 1e5]."""

    def excess(log_kappa: float) -> float:
        kappa = torch.tensor(math.exp(log_kappa), dtype=torch.float64)
        return float(vmf.mean_resultant_length(kappa, dim)) - mean_cosine

    low, high = 0.0, math.log(1e5)
    if excess(low) >= 0 or excess(high) <= 0:
        return math.exp(low if excess(low) >= 0 else high)
    return math.exp(scipy.optimize.brentq(excess, low, high))
