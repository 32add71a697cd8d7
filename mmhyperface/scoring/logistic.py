"""The one logistic fit: how well a score tells pairs of one person from pairs of two."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads its parts when they are first used.
import torch
from torch import Tensor
from torch.nn.functional import softplus


class Logistic(NamedTuple):
    """The score's best ``settings``; and the ``slope`` and ``intercept`` of its log odds."""

    settings: np.ndarray
    slope: float
    intercept: float


def fit_logistic(
    score: Callable[[Tensor], Tensor],
    same: np.ndarray,
    starts: Sequence[Sequence[float]] = ((),),
    bounds: Sequence[tuple[float, float]] = (),
    cost: Callable[[Tensor, Tensor], Tensor] = lambda loss, settings: loss,
    doubts: tuple[float, float] = (0, 0),
    steepest: float = 50,
) -> Logistic:
    """Fit a score's settings together with a slope and an intercept. Both kinds count equally.

    Args:
        score: From the settings to one score a pair.
        same: Whether each pair shows one person.
        starts: The settings to search from.
        bounds: Of each setting.
        cost: From the loss and the settings to what is minimised.
        doubts: The share of same-person labels, and of the others, that is taken to be wrong.
        steepest: The highest slope, for a score with a deviation of 1.
    """
    weights = torch.from_numpy(np.where(same, 0.5 / same.sum(), 0.5 / (~same).sum()))
    targets = torch.from_numpy(np.where(same, 1.0 - doubts[0], doubts[1]))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        variables = torch.tensor(values, requires_grad=True)
        scores, (slope, bias) = score(variables[:-2]), variables[-2:]
        logit = slope * (scores - scores.mean()) / scores.std().clamp(min=1e-30) + bias
        value = cost(weights @ (softplus(logit) - targets * logit), variables[:-2])
        return value.item(), torch.autograd.grad(value, variables)[0].numpy()

    limits = [*bounds, (0, steepest), (-steepest, steepest)]
    with torch.enable_grad():
        fits = [scipy.optimize.minimize(loss, [*x, 3, 0], jac=True, bounds=limits) for x in starts]
    found = min(fits, key=lambda fit: fit.fun).x
    scores = score(torch.from_numpy(found[:-2]))
    slope = float(found[-2] / scores.std().clamp(min=1e-30))
    return Logistic(found[:-2], slope, float(found[-1] - slope * scores.mean()))
