"""EdgeFace's network, which is timm's EdgeNeXt."""

from collections import OrderedDict

from torch import nn

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS

SIZES = dict(xx_small=24, x_small=32, small=48, base=80)
"""The width of each one's stem."""


@MODELS.register_module()
class FaceEdgeNeXt(nn.Sequential):
    """EdgeNeXt up to its last stage, at a 32nd of the input's size. Follow it by ``PooledNeck``.

    Args:
        size: ``"xx_small"``, ``"x_small"``, ``"small"`` or ``"base"``.
    """

    def __init__(self, size: str = "x_small") -> None:
        import timm

        if size not in SIZES:
            raise InputError(f"FaceEdgeNeXt has no size {size!r}. Use one of {list(SIZES)}.")
        whole = timm.create_model(f"edgenext_{size}", num_classes=0)
        super().__init__(OrderedDict(stem=whole.stem, stages=whole.stages))  # type: ignore[arg-type]
