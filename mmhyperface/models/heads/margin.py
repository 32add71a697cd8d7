"""Margin softmax."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmhyperface.errors import InputError
from mmhyperface.models.base import at_least_float32
from mmhyperface.models.margins.combined import CombinedMargin
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS

INITIAL_STD = 0.01


@MODELS.register_module()
class MarginHead(nn.Module):
    """A classifier whose unit rows are the class centres, with a margin on each image's own.

    That is ``cos(m1 θ + m2) − m3``, unless ``margin`` names another.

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
        margin: A registered margin, such as ``AdaFaceMargin``, ``MagFaceMargin`` or your own.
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
        margin: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(num_classes, int) or num_classes < 2:
            raise InputError(
                f"num_classes is {num_classes}, and a classifier needs at least 2 people. In an "
                "image folder, each folder directly inside it is one person."
            )
        if not (scale > 0 and loss_weight >= 0):
            raise InputError(
                f"MarginHead needs scale > 0 and loss_weight ≥ 0, not {scale} and {loss_weight}."
            )
        if not isinstance(margin, dict | None):
            raise InputError(
                f"margin is {margin!r}, and must be a config such as dict(type='AdaFaceMargin'). "
                "For ArcFace's number set m2, and for CosFace's m3."
            )
        if margin is not None and (m1, m2, m3) != (1, 0, 0):
            raise InputError(
                f"MarginHead has both a margin and m1={m1}, m2={m2}, m3={m3}. Set those to 1, 0 "
                "and 0, or remove the margin."
            )
        self.num_classes, self.scale, self.margins = num_classes, scale, (m1, m2, m3)
        self.margin = build_part(margin) if margin else CombinedMargin(m1, m2, m3)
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

    def _total(self, softmax_loss: Tensor, norm: Tensor) -> Tensor:
        penalty = getattr(self.margin, "penalty", None)
        return self.loss_weight * (softmax_loss + penalty(norm) if penalty else softmax_loss)

    def forward(self, mu: Tensor, labels: Tensor, norm: Tensor | None = None) -> Tensor:
        """Return the mean loss of unit embeddings ``(b, d)``, with labels and norms ``(b,)``."""
        # At scale 64, a half-precision cosine would be wrong by up to a quarter of a logit.
        with torch.autocast(mu.device.type, enabled=False):
            cosine = at_least_float32(mu) @ functional.normalize(self.weight, dim=-1).T
            norm = cosine.new_ones(len(mu)) if norm is None else norm
            target = self.margin(cosine.gather(1, labels[:, None])[:, 0], norm)
            logits = self.scale * cosine.scatter(1, labels[:, None], target[:, None])
            return self._total(functional.cross_entropy(logits, labels), norm)
