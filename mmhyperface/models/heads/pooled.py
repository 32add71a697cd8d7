"""A κ head that is linear in statistics of the last feature map, so it is fitted in closed form."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mmhyperface.models.base import at_least_float32
from mmhyperface.registry import MODELS

_BANDS = 3
_MOST_CHANNELS = 512
_TINY = 1e-8
_LOWEST_COSINE = 0.01


def _bands(height: int, width: int) -> Tensor:
    """Weights that average positions over each third of the rows, or of a single row of tokens."""
    rows, columns = (height, width) if height > 1 else (width, 1)
    thirds = torch.arange(_BANDS * rows).view(rows, _BANDS) // rows
    shares = nn.functional.one_hot(thirds, _BANDS).sum(dim=1).repeat_interleave(columns, dim=0)
    return shares / shares.sum(dim=0)


@MODELS.register_module()
class PooledRvMFHead(nn.Module):
    """Predict ``(1 − c)²``, with ``c`` a face's cosine to its centre; and give the κ of that ``c``.

    The square spends the head's few weights on poor faces, where decisions go wrong.

    Args:
        in_shape: The feature map's ``(channels, height, width)``. Of more than 512 channels, an
            evenly spaced share is read.
        dim: The embedding's size.

    Attributes:
        floor: The prediction that the best faces level off at, so that κ stays finite.
    """

    bands: Tensor
    floor: Tensor

    def __init__(self, in_shape: Sequence[int], dim: int) -> None:
        super().__init__()
        channels, height, width = in_shape
        self.dim, self.step = dim, math.ceil(channels / _MOST_CHANNELS)
        self.register_buffer("bands", _bands(height, width), persistent=False)
        self.register_buffer("floor", torch.tensor(1e-2))
        read = math.ceil(channels / self.step)
        self.linear = nn.Linear((2 * _BANDS + 2) * read + height * width + 1, 1)
        nn.init.zeros_(self.linear.weight)

    def start_at(self, kappa: float) -> None:
        """Make an untrained head predict about ``kappa`` for every face."""
        cosine = math.hypot(ratio := self.dim / (2 * kappa), 1) - ratio
        nn.init.constant_(self.linear.bias, (1 - cosine) ** 2)
        self.floor.fill_((1 - cosine) ** 2 / 4)

    def statistics(self, features: Tensor, norm: Tensor) -> Tensor:
        """Return each channel's level and size by band and overall, and the lengths, ``(b, s)``."""
        x = at_least_float32(features[:, :: self.step]).flatten(2)
        mean = x.mean(dim=2, keepdim=True)
        spread = ((x - mean).square().mean(dim=2, keepdim=True) + _TINY).sqrt()
        by_channel = torch.cat([x @ self.bands, x.abs() @ self.bands, mean.abs(), spread], dim=2)
        squares = torch.cat([x.square().sum(dim=1), norm[:, None].square()], dim=1)
        return torch.cat([by_channel.flatten(1), (squares + _TINY).log()], dim=1)

    def kappa_of(self, statistics: Tensor) -> Tensor:
        miss = self.floor * (1 + softplus(self.linear(statistics).squeeze(-1) / self.floor - 1))
        cosine = _LOWEST_COSINE + (1 - _LOWEST_COSINE) * softplus(30 * (1 - miss.sqrt())) / 30
        return cosine * (self.dim - cosine**2) / (1 - cosine**2)  # Banerjee and others, 2005.

    def forward(self, features: Tensor, norm: Tensor) -> Tensor:
        """Map features ``(b, c, h, w)`` and the embeddings' norms ``(b,)`` to κ, ``(b,)``."""
        with torch.autocast(features.device.type, enabled=False):
            return self.kappa_of(self.statistics(features, norm))
