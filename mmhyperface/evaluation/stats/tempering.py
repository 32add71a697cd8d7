"""Fitting ``scale · κ^power``, the κ that MLS reads."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch.nn.functional import softplus

from mmhyperface.evaluation.stats.pairs import Pairs
from mmhyperface.evaluation.stats.similarity import pair_cosines, pair_likelihoods

_POWERS = (0.02, 2.0)
_LOG_KAPPAS = (0.0, math.log(1e5))


def tempered(kappa: Any, tempering: Mapping[str, float]) -> Any:
    return tempering["scale"] * kappa ** tempering["power"]


def fit_tempering(
    pairs: Pairs, mu: np.ndarray, kappa: np.ndarray, pull: float = 0.0
) -> dict[str, float]:
    """Choose the scale and power whose MLS best tells the pairs apart, by logistic loss.

    The logistic's slope and threshold are fitted along with them, and both kinds of pair count
    equally. A power near 0 ranks as the cosine does, so the fit can always fall back on that.

    Pairs that are nearly all easy say little about the scale, which then drifts to its bound.
    ``pull`` times half the squared change of the median's logarithm is added to hold it.
    """
    cosine, dim = pair_cosines(pairs, mu), mu.shape[1]
    log_kappa = torch.from_numpy(kappa).double().log()
    middle, same = log_kappa.median(), torch.from_numpy(pairs.same)
    weights = torch.where(same, 0.5 / same.sum(), 0.5 / (~same).sum())

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        variables = torch.tensor(values, requires_grad=True)
        # Pivoting on the median κ keeps the scale and the power from trading against each other.
        log_middle, power, slope, bias = variables
        k = (log_middle + power * (log_kappa - middle)).exp()
        score = pair_likelihoods(pairs, cosine, k, dim)
        logit = slope * (score - score.mean()) / score.std() + bias
        value = (weights * softplus(torch.where(same, -logit, logit))).sum()
        value = value + pull * (log_middle - middle) ** 2 / 2
        return value.item(), torch.autograd.grad(value, variables)[0].numpy()

    bounds = [_LOG_KAPPAS, _POWERS, (0, 50), (-50, 50)]
    start = float(middle.clamp(*_LOG_KAPPAS))
    with torch.enable_grad():
        fits = [minimize(loss, [start, p, 3, 0], jac=True, bounds=bounds) for p in (0.1, 1.0)]
    log_middle, power = min(fits, key=lambda fit: fit.fun).x[:2]
    return dict(scale=math.exp(log_middle - power * middle.item()), power=float(power))
