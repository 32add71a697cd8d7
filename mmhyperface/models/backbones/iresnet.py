"""ArcFace's residual network, under arcface_torch's key names."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from mmengine.model import Sequential
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS

# The papers do not give ResNet24's stages. Ours has 11 blocks, the extra ones in stage 3.
BLOCKS = {
    18: (2, 2, 2, 2),
    24: (2, 3, 4, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 14, 3),
    100: (3, 13, 30, 3),
}


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(before)
        self.conv1 = nn.Conv2d(before, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.prelu = nn.PReLU(after)
        self.conv2 = nn.Conv2d(after, after, 3, stride, padding=1, bias=False)
        self.bn3 = nn.BatchNorm2d(after)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            shortcut = nn.Conv2d(before, after, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(after))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(hidden)) + self.downsample(x)


@MODELS.register_module()
class IResNet(Sequential):
    """iresnet up to its last stage, at a sixteenth of the input's size. Follow it by ``FCNeck``.

    Args:
        depth: 18, 24, 34, 50 or 100, or the blocks in each of the four stages.
        width: Channels of the first stage; each later stage doubles them.
        init_cfg: MMEngine's initialisation.
    """

    def __init__(self, depth: int | Sequence[int], width: int = 64, init_cfg: Any = None) -> None:
        blocks = BLOCKS.get(depth, ()) if isinstance(depth, int) else depth
        if len(blocks) != 4 or min(blocks) < 1:
            raise InputError(
                f"IResNet has no depth {depth}. Use one of {list(BLOCKS)}, or four block counts."
            )
        parts: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=nn.Conv2d(3, width, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(width),
            prelu=nn.PReLU(width),
        )
        for stage, count in enumerate(blocks):
            before, after = width << max(stage - 1, 0), width << stage
            rest = (_Block(after, after, 1) for _ in range(count - 1))
            parts[f"layer{stage + 1}"] = nn.Sequential(_Block(before, after, 2), *rest)
        # arcface_torch's recipes, with their learning rate of 0.1, assume this start.
        super().__init__(parts, init_cfg=init_cfg or dict(type="Normal", layer="Conv2d", std=0.1))
