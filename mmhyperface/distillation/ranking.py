"""A distiller for very few faces, whose κ could not learn from them alone what blur is."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from mmhyperface.distillation.distiller import BEADistiller
from mmhyperface.registry import MODELS
from mmhyperface.structures.batch import Samples

_REACH, _SIGMAS = 12, (2.0, 6.0)


def _blurred(images: Tensor) -> Tensor:
    """Blur each image by a Gaussian of its own."""
    sigma = images.new_empty(len(images), 1).uniform_(*_SIGMAS).repeat_interleave(3, dim=0)
    offsets = torch.arange(-_REACH, _REACH + 1, device=images.device)
    kernel = (-((offsets / sigma) ** 2) / 2).softmax(dim=1)[:, None, None]
    planes = pad(images, [_REACH] * 4, mode="reflect").flatten(0, 1)[None]
    for along in (kernel, kernel.transpose(2, 3)):
        planes = conv2d(planes, along, groups=len(kernel))
    return planes.reshape(images.shape).to(images.dtype)


@MODELS.register_module()
class BlurRankingDistiller(BEADistiller):
    """A ``BEADistiller`` whose student must also give a blurred copy of an image a lower κ.

    Teachers know a few hundred faces by heart, blurred or not, and their κ then says little of any
    others. Half of the images that are ranked are turned on their side, to look unlike those faces.
    On faces from another camera, such a κ takes grain for sharpness.

    Args:
        ranking_weight: Multiplies the ranking's loss.
        gap: By how much the logarithm of κ should fall.
        **options: ``BEADistiller``'s arguments.
    """

    def __init__(self, ranking_weight: float = 0.3, gap: float = 0.2, **options: Any) -> None:
        super().__init__(**options)
        self.ranking_weight, self.gap = ranking_weight, gap

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        some = images[: max(1, len(images) // 8)].float()
        sharp = torch.cat([some, some.transpose(2, 3)])
        before, after = (
            self.student.embed_once(torch.cat([sharp, _blurred(sharp)])).kappa.log().chunk(2)
        )
        ranking = self.ranking_weight * (self.gap + after - before).relu().mean()
        return {**super().loss(images, samples), "distill.loss_rank": ranking}
