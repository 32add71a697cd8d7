"""MagFace (Meng et al., 2021): the embedding's length learns to be its quality."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.models.margins.combined import angle_of
from mmhyperface.registry import MODELS


@MODELS.register_module()
class MagFaceMargin(nn.Module):
    """``cos(θ + m)`` where the cosine is positive, with m rising in line with the norm a.

    The norm must be free to grow: give an ``FCNeck`` its ``learn_scale``.

    Args:
        norms: The norm is clamped to this range.
        margins_rad: m at the two ends of that range.
        penalty_weight: Multiplies the mean of ``1 / a + a / highest²``, which lengthens embeddings.
    """

    def __init__(
        self,
        norms: Sequence[float] = (10.0, 110.0),
        margins_rad: Sequence[float] = (0.45, 0.8),
        penalty_weight: float = 35.0,
    ) -> None:
        super().__init__()
        if not (
            len(norms) == len(margins_rad) == 2
            and 0 < norms[0] < norms[1]
            and 0 <= margins_rad[0] <= margins_rad[1] < math.pi / 2
            and penalty_weight >= 0
        ):
            raise InputError(
                f"MagFaceMargin got {norms}, {margins_rad} and {penalty_weight}. It needs two "
                "rising norms above 0, two rising margins from 0 to π/2, and a weight ≥ 0."
            )
        (self.low, self.high), self.margins_rad = norms, tuple(margins_rad)
        self.penalty_weight = penalty_weight

    def forward(self, cosine: Tensor, norm: Tensor) -> Tensor:
        least, most = self.margins_rad
        place = (norm.clamp(self.low, self.high) - self.low) / (self.high - self.low)
        shifted = (angle_of(cosine) + least + (most - least) * place).cos()
        return torch.where(cosine > 0, shifted, cosine)

    def penalty(self, norm: Tensor) -> Tensor:
        norm = norm.clamp(self.low, self.high)
        return self.penalty_weight * (1 / norm + norm / self.high**2).mean()
