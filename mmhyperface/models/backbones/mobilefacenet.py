"""MobileFaceNet (Chen et al., 2018), under arcface_torch's key names."""

import math
from collections.abc import Sequence
from typing import Any

from mmengine.model import BaseModule
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS


class Stack(nn.Module):
    """Modules in a row, named ``layers.N``, with or without an identity shortcut."""

    def __init__(self, *layers: nn.Module, shortcut: bool = False) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.shortcut else self.layers(x)


def conv_unit(
    before: int, after: int, kernel: int = 1, stride: int = 1, groups: int = 1, linear: bool = False
) -> Stack:
    """A padded convolution, BatchNorm and, unless ``linear``, PReLU."""
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return Stack(conv, nn.BatchNorm2d(after), *([] if linear else [nn.PReLU(after)]))


def _bottleneck(before: int, hidden: int, after: int, stride: int) -> Stack:
    return Stack(
        conv_unit(before, hidden),
        conv_unit(hidden, hidden, 3, stride, groups=hidden),
        conv_unit(hidden, after, linear=True),
        shortcut=stride == 1,
    )


def _residuals(count: int, width: int, hidden: int) -> Stack:
    return Stack(*(_bottleneck(width, hidden, width, 1) for _ in range(count)))


@MODELS.register_module()
class MobileFaceNet(BaseModule):
    """MobileFaceNet up to its last bottleneck, for any input size. Follow it by ``GDCNeck``.

    Args:
        width: Channels of the first stages, doubled in the last two. The original network has
            64, and arcface_torch's ``mbf`` 128.
        hidden_width: Channels inside the first bottlenecks, doubled and then quadrupled.
        blocks: Repeats in each stage. arcface_torch's ``mbf_large`` has ``(2, 8, 12, 4)``.
    """

    def __init__(
        self,
        width: int = 64,
        hidden_width: int = 128,
        blocks: Sequence[int] = (1, 4, 6, 2),
        init_cfg: Any = None,
    ) -> None:
        super().__init__(init_cfg or dict(type="Kaiming", layer="Conv2d"))
        if len(blocks) != 4 or min(width, hidden_width, *blocks) < 1:
            raise InputError("MobileFaceNet needs positive widths and four positive block counts.")
        narrow, wide, hidden = width, 2 * width, hidden_width
        self.layers = nn.Sequential(
            conv_unit(3, narrow, 3, stride=2),
            conv_unit(narrow, narrow, 3, groups=math.gcd(narrow, 64))
            if blocks[0] == 1
            else _residuals(blocks[0], narrow, hidden),
            _bottleneck(narrow, hidden, narrow, 2),
            _residuals(blocks[1], narrow, hidden),
            _bottleneck(narrow, 2 * hidden, wide, 2),
            _residuals(blocks[2], wide, 2 * hidden),
            _bottleneck(wide, 4 * hidden, wide, 2),
            _residuals(blocks[3], wide, 2 * hidden),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
