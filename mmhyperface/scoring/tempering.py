"""Fitting ``scale · κ^power``, the κ that MLS reads."""

import math

import numpy as np
import torch
from scipy.optimize import minimize
from torch.nn.functional import softplus

from mmhyperface.people.pairs import mixed_pairs
from mmhyperface.scoring.cosines import pair_cosines, pair_likelihoods
from mmhyperface.structures.tempering import Tempering

_POWERS = (0.02, 2.0)
_LOG_KAPPAS = (0.0, math.log(1e5))
# Among faces of a new kind, unsure strangers share a direction, which MLS takes for a match. A
# steep power and a low κ are what make it do so; a high κ costs far less.
_CAUTIOUS_POWER, _CAUTIOUS_LIFT = 0.3, 1.3
_PRESUMED_POWER = 0.15


def presumed_tempering(median: float) -> Tempering:
    """Temper without pairs, around the median raw κ of clean faces, which may be threefold off."""
    return Tempering(scale=_CAUTIOUS_LIFT * median ** (1 - _PRESUMED_POWER), power=_PRESUMED_POWER)


def fit_tempering(
    mu: np.ndarray, kappa: np.ndarray, labels: np.ndarray, cautious: bool = False
) -> Tempering:
    """Choose the scale and power whose MLS best tells pairs of these images apart.

    The loss is logistic. Its slope and threshold are fitted too, and both kinds of pair count
    equally. A power near 0 ranks as the cosine does, so the fit can always fall back on that.

    Args:
        mu: Each image, and then any damaged copies of it, ``(n, views, d)``.
        kappa: Their raw κ, ``(n, views)``.
        labels: Each image's person, ``(n,)``. Those with one image are left out.
        cautious: Give up some of the gain on these faces, for safety on other kinds.
    """
    _, person, counts = np.unique(labels, return_inverse=True, return_counts=True)
    own = counts[person] > 1
    pairs = mixed_pairs(labels[own], mu.shape[1])["mixed"]
    mu, kappa = mu[own].reshape(-1, mu.shape[2]), kappa[own].ravel()
    # Easy pairs say little about the scale, which would drift to its bound. So there is a prior of
    # one natural logarithm either way, against the evidence of this many images.
    pull = 1 / int(own.sum())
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

    highest, lift = (_CAUTIOUS_POWER, _CAUTIOUS_LIFT) if cautious else (_POWERS[1], 1)
    bounds = [_LOG_KAPPAS, (_POWERS[0], highest), (0, 50), (-50, 50)]
    start = float(middle.clamp(*_LOG_KAPPAS))
    powers = 0.1, min(1.0, highest)
    with torch.enable_grad():
        fits = [minimize(loss, [start, p, 3, 0], jac=True, bounds=bounds) for p in powers]
    log_middle, power = min(fits, key=lambda fit: fit.fun).x[:2]
    return Tempering(scale=lift * math.exp(log_middle - power * middle.item()), power=float(power))
