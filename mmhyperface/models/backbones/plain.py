"""A few convolutions: small enough to train on a CPU in minutes."""

from collections.abc import Sequence
from typing import Any

from mmengine.model import Sequential
from torch import nn

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS


@MODELS.register_module()
class PlainNet(Sequential):
    """3×3 convolutions, each with BatchNorm and ReLU.

    Args:
        channels: The output channels of each convolution.
        strides: The stride of each convolution.
    """

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], init_cfg: Any = None
    ) -> None:
        if not channels or len(channels) != len(strides):
            raise InputError(f"PlainNet needs one stride for each of {channels}, not {strides}.")
        layers: list[nn.Module] = []
        for before, after, stride in zip([3, *channels], channels, strides, strict=False):
            conv = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
            layers += [conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(*layers, init_cfg=init_cfg)
