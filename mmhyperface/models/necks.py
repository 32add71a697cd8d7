"""Necks: the last feature map in, an unnormalised embedding out.

``FaceRecognizer`` offers each neck the map's ``in_shape``, as ``(channels, height, width)``.
``out_channels`` is the embedding's size.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from mmhyperface.models.backbones.mobilefacenet import Stack, conv_unit
from mmhyperface.registry import MODELS


@MODELS.register_module()
class FCNeck(nn.Sequential):
    """BatchNorm, flatten, dropout, a linear layer and BatchNorm, as in ArcFace.

    Args:
        dropout: The share of features dropped in training.
        learn_scale: Train the last BatchNorm's scale, for a margin that shapes the norm.
        eps: Of both BatchNorms.
    """

    def __init__(
        self,
        in_shape: Sequence[int],
        out_channels: int = 512,
        dropout: float = 0.0,
        learn_scale: bool = False,
        eps: float = 1e-5,
    ) -> None:
        features = nn.BatchNorm1d(out_channels, eps)
        # Where only the direction is used, a learned scale could only drift under weight decay.
        features.weight.requires_grad_(learn_scale)
        super().__init__(
            OrderedDict(
                bn2=nn.BatchNorm2d(in_shape[0], eps),
                flatten=nn.Flatten(),
                dropout=nn.Dropout(dropout),
                fc=nn.Linear(math.prod(in_shape), out_channels),
                features=features,
            )
        )


@MODELS.register_module()
class GDCNeck(nn.Sequential):
    """MobileFaceNet's ending: widen, weigh each position by a global depthwise kernel, project.

    Args:
        hidden_channels: The width of the depthwise kernel.
    """

    def __init__(
        self, in_shape: Sequence[int], out_channels: int = 512, hidden_channels: int = 512
    ) -> None:
        channels, height, width = in_shape
        hidden = hidden_channels
        pool = nn.Conv2d(hidden, hidden, (height, width), groups=hidden, bias=False)
        features = Stack(
            Stack(pool, nn.BatchNorm2d(hidden)),
            nn.Flatten(),
            nn.Linear(hidden, out_channels, bias=False),
            nn.BatchNorm1d(out_channels),
        )
        super().__init__(OrderedDict(conv_sep=conv_unit(channels, hidden), features=features))


@MODELS.register_module()
class PooledNeck(nn.Module):
    """EdgeFace's ending: the mean over the map, LayerNorm and a linear layer.

    Args:
        batch_norm: Also standardise the output, which adds no weights. Without that, ArcFace's
            margin drives all the embeddings of a new network to one point.
    """

    def __init__(
        self, in_shape: Sequence[int], out_channels: int = 512, batch_norm: bool = False
    ) -> None:
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(in_shape[0], 1e-6), nn.Linear(in_shape[0], out_channels)
        self.last = nn.BatchNorm1d(out_channels, affine=False) if batch_norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.fc(self.norm(features.mean(dim=(2, 3)))))


@MODELS.register_module()
class TokenNeck(nn.Module):
    """The ending of arcface_torch's ViT: all tokens in a row, and two normalised linear layers."""

    def __init__(self, in_shape: Sequence[int], out_channels: int = 512) -> None:
        super().__init__()
        self.feature = nn.Sequential(
            nn.Linear(math.prod(in_shape), in_shape[0], bias=False),
            nn.BatchNorm1d(in_shape[0], 2e-5),
            nn.Linear(in_shape[0], out_channels, bias=False),
            nn.BatchNorm1d(out_channels, 2e-5),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.feature(features.permute(0, 2, 3, 1).flatten(1))


@MODELS.register_module()
class FlattenNeck(nn.Flatten):
    """No neck: for a backbone whose output is the embedding already."""

    def __init__(self, in_shape: Sequence[int]) -> None:
        super().__init__()
