"""AdaDistill (Boutros, Štruc and Damer, ECCV 2024)."""

import torch
from mmengine.dist import all_gather
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from mmhyperface.registry import MODELS

_LOWEST = 1e-6


@MODELS.register_module()
class AdaDistillLoss(nn.Module):
    """A ``BEADistiller``'s loss: ArcFace against centres that follow the teacher. It needs labels.

    A centre moves to the teacher's μ of a face, unless the student and the centre both agree with
    that already. It teaches no κ.

    Args:
        num_classes: How many people there are.
        dim: Passed by the distiller.
        scale: Of the logits.
        margin: In radians.
    """

    takes_labels = True
    centers: Tensor

    def __init__(
        self, num_classes: int, dim: int, scale: float = 64.0, margin: float = 0.45
    ) -> None:
        super().__init__()
        self.num_classes, self.scale, self.margin = num_classes, scale, margin
        start = torch.randn(num_classes, dim, generator=torch.Generator().manual_seed(0))
        self.register_buffer("centers", 0.01 * start)

    @torch.no_grad()
    def _follow(self, mu: Tensor, target: Tensor, labels: Tensor) -> None:
        mu, target, labels = (
            torch.stack(all_gather(x), dim=1).flatten(0, 1) for x in (mu, target, labels)
        )
        own = self.centers[labels]
        settled = (normalize(own) * target).sum(dim=1).clamp(_LOWEST, 1)
        alpha = ((mu * target).sum(dim=1) * settled).clamp(_LOWEST, 1)[:, None]
        # Of one person's faces in a batch, the last counts, on any device.
        last = (labels[:, None] == labels).triu(1).sum(dim=1) == 0
        self.centers[labels[last]] = (alpha * own + (1 - alpha) * target)[last]

    def forward(
        self, mu: Tensor, kappa: Tensor, target_mu: Tensor, target_kappa: Tensor, labels: Tensor
    ) -> Tensor:
        with torch.autocast(mu.device.type, enabled=False):
            self._follow(mu.detach(), target_mu, labels)
            cosine = (mu @ normalize(self.centers).T).clamp(_LOWEST - 1, 1 - _LOWEST)
            angle = cosine.acos() + self.margin * one_hot(labels, len(self.centers))
            return cross_entropy(self.scale * angle.cos(), labels)
