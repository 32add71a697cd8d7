"""BEA-KD's ResNet12. Its ResNet34 is ``mmpretrain.ResNet`` as it stands."""

from typing import Any

from torch import nn

from mmhyperface.parts import require_mmpretrain
from mmhyperface.registry import MODELS


@MODELS.register_module(name="ResNet12")
def resnet12(**options: Any) -> nn.Module:
    """Build ``mmpretrain.ResNet`` with 1, 1, 2 and 1 basic blocks, and any other of its options."""
    require_mmpretrain("ResNet")
    # Imported here because mmpretrain's models take seconds to load.
    from mmpretrain.models.backbones.resnet import BasicBlock, ResNet

    class ResNet12(ResNet):
        arch_settings = {12: (BasicBlock, (1, 1, 2, 1))}  # noqa: RUF012

    return ResNet12(depth=12, **options)
