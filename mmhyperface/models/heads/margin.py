"""Margin softmax: SphereFace, ArcFace and CosFace in one formula."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmhyperface.errors import InputError
from mmhyperface.models.base import at_least_float32
from mmhyperface.registry import MODELS

INITIAL_STD = 0.01


def apply_margin(cosine: Tensor, m1: float, m2: float, m3: float) -> Tensor:
    """Return ``cos(m1 θ + m2) − m3``, continued so that it falls for every θ."""
    if m1 == 1 and m2 == 0:
        return cosine - m3
    # The slope of acos is infinite at ±1.
    limit = 1 - torch.finfo(cosine.dtype).eps
    angle = m1 * cosine.clamp(-limit, limit).acos() + m2
    # SphereFace's continuation: past each multiple of π, mirror the cosine and lower it by 2.
    turns = (angle.detach() / math.pi).floor()
    return (1 - 2 * (turns % 2)) * angle.cos() - 2 * turns - m3


@MODELS.register_module()
class MarginHead(nn.Module):
    """A classifier whose unit rows are the class centres, with logit ``cos(m1 θ + m2) − m3``.

    Args:
        num_classes: The number of people. In a config, ``None`` counts them in the data.
        in_channels: The embedding's size; ``FaceRecognizer`` passes it.
        scale: Multiplies every logit.
        m1: SphereFace's factor on the angle, usually 1.35.
        m2: ArcFace's addition to the angle, in radians, usually 0.5.
        m3: CosFace's and AM-Softmax's subtraction from the cosine, usually 0.35.
        centers_from: A checkpoint whose classifier to train against, frozen. The model then
            shares that checkpoint's space, and the two can be members of one ensemble.
        frozen: Keep the classifier that ``load_from`` brings as it is.
        loss_weight: Multiplies the loss. At 0 the head only supplies its centres.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        scale: float = 64.0,
        m1: float = 1.0,
        m2: float = 0.0,
        m3: float = 0.0,
        centers_from: str | None = None,
        frozen: bool = False,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if not isinstance(num_classes, int) or num_classes < 2:
            raise InputError(
                f"num_classes is {num_classes}, and a classifier needs at least 2 people. In an "
                "image folder, each folder directly inside it is one person."
            )
        if not (scale > 0 and m1 >= 1 and 0 <= m2 < math.pi / 2 and m3 >= 0 and loss_weight >= 0):
            raise InputError(
                f"MarginHead got scale={scale}, m1={m1}, m2={m2}, m3={m3}, loss_weight="
                f"{loss_weight}. It needs scale > 0, m1 ≥ 1, m2 in radians from 0 to π/2, and "
                "m3 and loss_weight ≥ 0."
            )
        self.num_classes, self.scale, self.margins = num_classes, scale, (m1, m2, m3)
        self.centers_from, self.loss_weight = centers_from, loss_weight
        self.shape = (num_classes, in_channels)
        self.weight = self._new_weight()
        self.frozen = False
        if frozen or centers_from is not None or not loss_weight:
            self.freeze()

    def _new_weight(self) -> Tensor:
        return nn.Parameter(torch.empty(self.shape).normal_(std=INITIAL_STD))

    def freeze(self) -> None:
        self.frozen = True
        self.requires_grad_(False)

    def load_centers(self, centers: Tensor) -> None:
        """Take a whole classifier, ``(num_classes, d)``."""
        self.weight.detach().copy_(centers)

    def centers(self, labels: Tensor) -> Tensor:
        """Look up unit class centres, ``(b, d)``, without a gradient."""
        return functional.normalize(self.weight.detach()[labels], dim=-1)

    def forward(self, mu: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of unit embeddings ``(b, d)`` with labels ``(b,)``."""
        # At scale 64, a half-precision cosine would be wrong by up to a quarter of a logit.
        with torch.autocast(mu.device.type, enabled=False):
            cosine = at_least_float32(mu) @ functional.normalize(self.weight, dim=-1).T
            target = apply_margin(cosine.gather(1, labels[:, None]), *self.margins)
            logits = self.scale * cosine.scatter(1, labels[:, None], target)
            return self.loss_weight * functional.cross_entropy(logits, labels)
