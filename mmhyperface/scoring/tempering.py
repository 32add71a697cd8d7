"""Fitting ``scale · κ^power``, the κ that MLS reads."""

import math

import numpy as np
import torch
from torch import Tensor

from mmhyperface.people.pairs import has_mate, mixed_pairs
from mmhyperface.people.splitting import People
from mmhyperface.scoring.cosines import pair_cosines
from mmhyperface.scoring.logistic import fit_logistic
from mmhyperface.scoring.scorer import Tempering
from mmhyperface.scoring.scorers import pair_likelihoods

_POWERS = (0.02, 2.0)
_LOG_KAPPAS = (0.0, math.log(1e5))
# Among faces of a new kind, poor faces of strangers share a direction, and MLS takes that for a
# match. It does so most with a steep power and a low κ, so the cautious fit limits the power and
# raises κ.
_CAUTIOUS_POWER, _CAUTIOUS_LIFT = 0.3, 1.3
_PRESUMED_POWER = 0.15


def presumed_tempering(median: float) -> Tempering:
    """Temper without pairs, around the median raw κ of clean faces, which may be threefold off."""
    return Tempering(scale=_CAUTIOUS_LIFT * median ** (1 - _PRESUMED_POWER), power=_PRESUMED_POWER)


def fit_tempering(
    mu: np.ndarray, kappa: np.ndarray, labels: np.ndarray, cautious: bool = False
) -> Tempering:
    """Choose the scale and power whose MLS best tells pairs of these images apart.

    A power near 0 ranks as the cosine does, so the fit can always fall back on that.

    Args:
        mu: Each image, and then any damaged copies of it, ``(n, views, d)``.
        kappa: Their raw κ, ``(n, views)``.
        labels: Each image's person, ``(n,)``. Those with one image are left out.
        cautious: Give up some of the gain on these faces, for safety on other kinds.
    """
    own = has_mate(labels)
    pairs = mixed_pairs(labels[own], mu.shape[1])["mixed"]
    mu, kappa = mu[own].reshape(-1, mu.shape[2]), kappa[own].ravel()
    # Easy pairs say little about the scale, which would drift to its bound. So there is a prior of
    # one natural logarithm either way, against the evidence of this many images.
    pull = 1 / int(own.sum())
    cosine, dim = pair_cosines(pairs, mu), mu.shape[1]
    log_kappa = torch.from_numpy(kappa).double().log()
    middle = log_kappa.median()

    def score(settings: Tensor) -> Tensor:
        # Pivoting on the median κ keeps the scale and the power from trading against each other.
        log_middle, power = settings
        tempered = (log_middle + power * (log_kappa - middle)).exp()
        return pair_likelihoods(pairs, cosine, tempered, dim)

    highest, lift = (_CAUTIOUS_POWER, _CAUTIOUS_LIFT) if cautious else (_POWERS[1], 1)
    log_middle, power = fit_logistic(
        score,
        pairs.same,
        [(float(middle.clamp(*_LOG_KAPPAS)), power) for power in (0.1, min(1.0, highest))],
        [_LOG_KAPPAS, (_POWERS[0], highest)],
        lambda loss, settings: loss + pull * (settings[0] - middle) ** 2 / 2,
    ).settings
    return Tempering(lift * math.exp(log_middle - power * middle.item()), float(power))


def tempering_for(people: People, mu: Tensor, kappa: Tensor, cautious: bool = True) -> Tempering:
    """Fit one on some people's views or, if nobody occurs twice, presume one."""
    if people.kind == "views":
        return presumed_tempering(float(kappa[:, 0].median()))
    return fit_tempering(mu.numpy(), kappa.numpy(), people.labels, cautious)
