"""How much each member of an ensemble should count."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import normalize, softplus

from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs

_PAIRS_AT_ONCE = 1 << 10
_PULL = 1e-3
"""Towards equal shares, which settles what the pairs leave open."""


class Fusion:
    """The cosines of some pairs of fused faces, for any weights, without fusing them again.

    Args:
        pairs: Among the rows.
        vectors: Each row's ``κ μ`` by each member, ``(rows, members, d)``.
    """

    def __init__(self, pairs: Pairs, vectors: Tensor) -> None:
        self.same = torch.from_numpy(pairs.same)
        first, second = map(torch.from_numpy, (pairs.first, pairs.second))
        runs = zip(first.split(_PAIRS_AT_ONCE), second.split(_PAIRS_AT_ONCE), strict=True)
        across, own = torch.cat([vectors[a] @ vectors[b].mT for a, b in runs]), vectors @ vectors.mT
        self._products = torch.stack([across, own[first], own[second]]).double()
        self._sizes = vectors.norm(dim=-1).double().mean(dim=0)

    def cosines(self, weights: Tensor) -> Tensor:
        across, first, second = self._products @ weights.double() @ weights.double()
        return across / (first * second).sqrt()

    def eer(self, weights: Tensor) -> float:
        return Roc(self.cosines(weights).numpy(), self.same.numpy()).eer()

    def best_weights(self) -> Tensor:
        """Minimise the logistic loss of the cosines. The weights have a mean of 1."""

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            variables = torch.tensor(values, requires_grad=True)
            shares, (slope, bias) = variables[:-2], variables[-2:]
            cosines = self.cosines(shares.softmax(dim=0) / self._sizes)
            logit = slope * (cosines - cosines.mean()) / cosines.std() + bias
            # In logarithms, the pull is as strong for easy pairs as for hard ones.
            value = softplus(torch.where(self.same, -logit, logit)).mean().log()
            value = value + _PULL * shares.square().sum()
            return value.item(), torch.autograd.grad(value, variables)[0].numpy()

        count = len(self._sizes)
        bounds = [*[(-10, 10)] * count, (0, 20), (-20, 20)]
        with torch.enable_grad():
            found = minimize(loss, [*[0] * count, 3, 0], jac=True, bounds=bounds).x
        weights = torch.from_numpy(found[:count]).softmax(dim=0) / self._sizes
        return (weights / weights.mean()).float()


def contributions(pairs: Pairs, mu: Tensor, kappa: Tensor, weights: Tensor) -> dict[str, Any]:
    """Give the EER by cosine: of each member ``alone``, ``without`` each, and of all together.

    ``mu`` is ``(rows, members, d)``, and ``kappa`` is ``(rows, members)``. ``fixed`` is the EER if
    every face gives each member its mean share, and ``equal`` if all shares are the same.
    """
    fusion, plain = Fusion(pairs, mu * kappa[..., None]), Fusion(pairs, mu)
    shares, each = normalize(kappa * weights, p=1).mean(dim=0), torch.eye(len(weights))
    return dict(
        shares=shares.tolist(),
        alone=[plain.eer(own) for own in each],
        without=[fusion.eer(weights * (1 - own)) if len(each) > 1 else None for own in each],
        eer=fusion.eer(weights),
        fixed=plain.eer(shares),
        equal=plain.eer(torch.ones_like(shares)),
    )
