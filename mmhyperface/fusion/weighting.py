"""How much each member of an ensemble should count."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.cosines import pair_cosines

_PAIRS_AT_ONCE = 1 << 10
_PULL = 1e-3
"""Towards equal shares, which settles what the pairs leave open."""


def best_weights(pairs: Pairs, mu: Tensor, kappa: Tensor) -> Tensor:
    """Find what to multiply each member's κ by, so that BEA's cosines best tell pairs apart.

    ``mu`` is ``(rows, members, d)``, and ``kappa`` ``(rows, members)``. The mean weight is 1.
    """
    # With the members' products at hand, no pair has to be fused again for new weights.
    vectors, (first, second) = mu * kappa[..., None], map(torch.tensor, (pairs.first, pairs.second))
    runs = zip(first.split(_PAIRS_AT_ONCE), second.split(_PAIRS_AT_ONCE), strict=True)
    across, own = torch.cat([vectors[a] @ vectors[b].mT for a, b in runs]), vectors @ vectors.mT
    products = torch.stack([across, own[first], own[second]]).double()
    sizes, count = kappa.double().mean(dim=0), kappa.shape[1]

    same = torch.from_numpy(pairs.same).double()
    counts = same / same.sum() + (1 - same) / (1 - same).sum()

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        """The logistic loss of the cosines, whose slope and bias are fitted with the shares."""
        variables = torch.tensor(values, requires_grad=True)
        shares, (slope, bias) = variables[:-2], variables[-2:]
        weights = shares.softmax(dim=0) / sizes
        product, *squares = products @ weights @ weights
        cosines = product / (squares[0] * squares[1]).sqrt()
        logits = slope * (cosines - cosines.mean()) / cosines.std().clamp(min=1e-30) + bias
        # In logarithms, the pull is as strong for easy pairs as for hard ones.
        value = (counts @ (softplus(logits) - same * logits)).log() + _PULL * shares.square().sum()
        return value.item(), torch.autograd.grad(value, variables)[0].numpy()

    bounds = [(-10, 10)] * count + [(0, 20), (-20, 20)]
    with torch.enable_grad():
        found = scipy.optimize.minimize(cost, [0] * count + [3, 0], jac=True, bounds=bounds)
    weights = torch.from_numpy(found.x[:-2]).softmax(dim=0) / sizes
    return (weights / weights.mean()).float()


def contributions(
    pairs: Pairs, mu: Tensor, kappa: Tensor, fuse: Callable[[Tensor, Tensor], Sequence[Tensor]]
) -> dict[str, Any]:
    """Give the EER by cosine: of each member ``alone``, ``without`` each, and of all together.

    ``kappa`` is weighted already. ``fixed`` is the EER if every face gives each member its mean
    share of that, and ``equal`` if all shares are the same.
    """

    def eer(rows: Tensor) -> float:
        return Roc(pair_cosines(pairs, rows.numpy()), pairs.same).eer()

    shares, rests = normalize(kappa, p=1).mean(dim=0), ~torch.eye(kappa.shape[1], dtype=torch.bool)
    return dict(
        shares=shares.tolist(),
        alone=[eer(own) for own in mu.unbind(1)],
        without=[eer(fuse(mu[:, rest], kappa[:, rest])[0]) for rest in rests],
        eer=eer(fuse(mu, kappa)[0]),
        fixed=eer(shares @ mu),
        equal=eer(mu.sum(dim=1)),
    )
