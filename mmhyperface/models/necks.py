"""Necks: the last feature map in, an unnormalised embedding out.

``FaceRecognizer`` offers each neck the map's ``in_shape``, as ``(channels, height, width)``.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from mmhyperface.models.backbones.mobilefacenet import Stack, conv_unit
from mmhyperface.registry import MODELS


@MODELS.register_module()
class FCNeck(nn.Sequential):
    """BatchNorm, flatten, dropout, a linear layer and BatchNorm, as in ArcFace.

    Args:
        in_shape: The feature map's shape.
        out_channels: The embedding's size.
        dropout: The share of features dropped in training.
        learn_scale: Train the last BatchNorm's scale, for a margin that shapes the norm.
    """

    def __init__(
        self,
        in_shape: Sequence[int],
        out_channels: int = 512,
        dropout: float = 0.0,
        learn_scale: bool = False,
    ) -> None:
        features = nn.BatchNorm1d(out_channels)
        # Where only the direction is used, a learned scale could only drift under weight decay.
        features.weight.requires_grad_(learn_scale)
        super().__init__(
            OrderedDict(
                bn2=nn.BatchNorm2d(in_shape[0]),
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
        in_shape: The feature map's shape.
        out_channels: The embedding's size.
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
class FlattenNeck(nn.Flatten):
    """No neck: for a backbone whose output is the embedding already."""

    def __init__(self, in_shape: Sequence[int]) -> None:
        super().__init__()
