"""A κ head, a distillation loss, a fusion rule and a score, as a project of your own has them."""

import torch
from torch import Tensor, nn

from mmhyperface.registry import MODELS


@MODELS.register_module()
class LinearKappaHead(nn.Module):
    def __init__(self, in_shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.linear = nn.Linear(in_shape[0] + 1, 1)

    def forward(self, features: Tensor, norm: Tensor) -> Tensor:
        hints = torch.cat([features.mean(dim=(2, 3)), norm.log()[:, None]], dim=1)
        return 100 * self.linear(hints).squeeze(1).exp()


@MODELS.register_module()
class CosineAndLogKappaLoss(nn.Module):
    def forward(
        self, mu: Tensor, kappa: Tensor, target_mu: Tensor, target_kappa: Tensor
    ) -> dict[str, Tensor]:
        return dict(
            loss_mu=1 - (mu * target_mu).sum(dim=1).mean(),
            loss_kappa=0.1 * (kappa / target_kappa).log().square().mean(),
        )


@MODELS.register_module()
class SquaredKappaFusion(nn.Module):
    def forward(self, mu: Tensor, kappa: Tensor) -> tuple[Tensor, Tensor]:
        shares = kappa**2 / (kappa**2).sum(dim=1, keepdim=True)
        direction = (shares[..., None] * mu).sum(dim=1)
        return nn.functional.normalize(direction, dim=1), (shares * kappa).sum(dim=1)


@MODELS.register_module()
class TimidCosine(nn.Module):
    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        lower = torch.minimum(kappa_a, kappa_b)
        return (mu_a * mu_b).sum(dim=-1) * lower / (lower + 20)
