"""SphereFace, ArcFace and CosFace in one formula."""

import math

import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS


@MODELS.register_module()
class CombinedMargin(nn.Module):
    """``cos(m1 θ + m2) − m3``, continued so that it falls for every θ. See ``MarginHead``."""

    def __init__(self, m1: float = 1.0, m2: float = 0.0, m3: float = 0.0) -> None:
        super().__init__()
        if not (m1 >= 1 and 0 <= m2 < math.pi / 2 and m3 >= 0):
            raise InputError(
                f"The margins are m1={m1}, m2={m2} and m3={m3}. They need m1 ≥ 1, m2 in radians "
                "from 0 to π/2, and m3 ≥ 0."
            )
        self.m1, self.m2, self.m3 = m1, m2, m3

    def forward(self, cosine: Tensor, norm: Tensor) -> Tensor:
        if self.m1 == 1 and self.m2 == 0:
            return cosine - self.m3
        angle = self.m1 * angle_of(cosine) + self.m2
        # SphereFace's continuation: past each multiple of π, mirror the cosine and lower it by 2.
        turns = (angle.detach() / math.pi).floor()
        return (1 - 2 * (turns % 2)) * angle.cos() - 2 * turns - self.m3


def angle_of(cosine: Tensor) -> Tensor:
    """``acos``, kept from ±1, where its slope is infinite."""
    limit = 1 - torch.finfo(cosine.dtype).eps
    return cosine.clamp(-limit, limit).acos()
