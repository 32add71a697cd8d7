"""The κ of an exported model, whose graph has worked it out already."""

from collections.abc import Sequence

from torch import Tensor, nn

from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorer import Tempering


@MODELS.register_module()
class LengthHead(nn.Module):
    """Read raw κ from an embedding whose length is ``scale · κ^power``."""

    def __init__(self, in_shape: Sequence[int], scale: float, power: float) -> None:
        super().__init__()
        self.tempering = Tempering(scale=scale, power=power)

    def forward(self, features: Tensor, norm: Tensor) -> Tensor:
        return self.tempering.raw(norm)
