"""AdaFace (Kim, Jain and Liu, 2022): the margin follows the image's quality."""

import math

import torch
from mmengine.dist import all_reduce
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS

_INSIDE = 1e-3


@MODELS.register_module()
class AdaFaceMargin(nn.Module):
    """``cos(θ − m z) − m (1 + z)``, where z from −1 to 1 says how long the embedding is.

    Args:
        m: The margin.
        h: z is this times the norm's distance from its running mean, in deviations.
        momentum: How far each batch moves that mean and deviation.
    """

    batch_mean: Tensor
    batch_std: Tensor

    def __init__(self, m: float = 0.4, h: float = 0.333, momentum: float = 0.01) -> None:
        super().__init__()
        if not (0 <= m < math.pi / 2 and h >= 0 and 0 < momentum <= 1):
            raise InputError(
                f"AdaFaceMargin got m={m}, h={h} and momentum={momentum}. It needs m in radians "
                "from 0 to π/2, h ≥ 0, and a momentum above 0 and at most 1."
            )
        self.m, self.h, self.momentum = m, h, momentum
        self.register_buffer("batch_mean", torch.tensor(20.0))
        self.register_buffer("batch_std", torch.tensor(100.0))

    def forward(self, cosine: Tensor, norm: Tensor) -> Tensor:
        norm = norm.detach().clamp(_INSIDE, 100)
        if self.training:
            # Averaged over the processes, so that all of them keep what the checkpoint keeps.
            seen = torch.stack([norm.mean(), norm.std() if len(norm) > 1 else self.batch_std])
            all_reduce(seen, "mean")
            for running, value in zip((self.batch_mean, self.batch_std), seen, strict=True):
                running.lerp_(value.to(running.dtype), self.momentum)
        z = (self.h * (norm - self.batch_mean) / (self.batch_std + _INSIDE)).clamp(-1, 1)
        angle = cosine.clamp(_INSIDE - 1, 1 - _INSIDE).acos() - self.m * z
        return angle.clamp(_INSIDE, math.pi - _INSIDE).cos() - self.m * (1 + z)
