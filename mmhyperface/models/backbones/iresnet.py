"""ArcFace's residual network, under arcface_torch's key names."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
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
_FORMS = [*product(("basic", "lean"), ("conv", "subsample")), ("bottleneck", "conv")]


class _Excitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(channels, max(1, channels // 16), 1, bias=False)
        self.fc2 = nn.Conv2d(max(1, channels // 16), channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc2(self.fc1(x.mean(dim=(2, 3), keepdim=True)).relu()).sigmoid()


class _Block(nn.Module):
    def __init__(
        self, before: int, after: int, stride: int, form: str, excite: bool, eps: float
    ) -> None:
        super().__init__()
        norm, conv = partial(nn.BatchNorm2d, eps=eps), partial(nn.Conv2d, bias=False)
        narrow = form == "bottleneck"
        inner = after // 4 if narrow else after
        self.bn1 = norm(before)
        self.conv1 = conv(before, inner, 1) if narrow else conv(before, inner, 3, padding=1)
        self.bn2 = nn.Identity() if form == "lean" else norm(inner)
        self.prelu = nn.PReLU(inner)
        self.conv2 = conv(inner, inner, 3, 1 if narrow else stride, padding=1)
        self.bn3 = norm(inner)
        if narrow:
            self.prelu2 = nn.PReLU(inner)
            self.conv3 = conv(inner, after, 1, stride)
            self.bn4 = norm(after)
        if excite:
            self.se_block = _Excitation(after)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(conv(before, after, 1, stride), norm(after))

    def forward(self, x: Tensor) -> Tensor:
        *branch, shortcut = self.children()
        return reduce(lambda hidden, layer: layer(hidden), branch, x) + shortcut(x)


@MODELS.register_module()
class IResNet(Sequential):
    """iresnet up to its last stage, at a sixteenth of the input's size. Follow it by ``FCNeck``.

    Args:
        depth: 18, 24, 34, 50 or 100, or the blocks in each of the four stages.
        width: Channels of the first stage; each later stage doubles them.
        block: ``"basic"``; ``"lean"``, which has no BatchNorm after its first convolution; or
            ``"bottleneck"``, which makes every stage four times as wide.
        excite: End each block by squeeze and excitation.
        first_shortcut: ``"conv"``, or ``"subsample"``, which takes every second pixel.
        eps: Of every BatchNorm.
    """

    def __init__(
        self,
        depth: int | Sequence[int],
        width: int = 64,
        init_cfg: Any = None,
        block: str = "basic",
        excite: bool = False,
        first_shortcut: str = "conv",
        eps: float = 1e-5,
    ) -> None:
        blocks = BLOCKS.get(depth, ()) if isinstance(depth, int) else depth
        if len(blocks) != 4 or min(blocks) < 1:
            raise InputError(
                f"IResNet has no depth {depth}. Use one of {list(BLOCKS)}, or four block counts."
            )
        if (block, first_shortcut) not in _FORMS:
            raise InputError(f"IResNet's block and first_shortcut must be one of {_FORMS}.")
        parts: OrderedDict[str, Any] = OrderedDict(
            conv1=nn.Conv2d(3, width, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(width, eps),
            prelu=nn.PReLU(width),
        )
        before, make = width, partial(_Block, form=block, excite=excite, eps=eps)
        for stage, count in enumerate(blocks):
            after = width << stage + 2 * (block == "bottleneck")
            rest = (make(after, after, 1) for _ in range(count - 1))
            parts[f"layer{stage + 1}"], before = nn.Sequential(make(before, after, 2), *rest), after
        if first_shortcut == "subsample":
            parts["layer1"][0].downsample = nn.MaxPool2d(1, 2)
        # arcface_torch's recipes, with their learning rate of 0.1, assume this start.
        super().__init__(parts, init_cfg=init_cfg or dict(type="Normal", layer="Conv2d", std=0.1))
