"""The one logistic fit: the log likelihood ratio of one person to two."""

import math

import numpy as np
import scipy  # It loads its parts when they are first used.
import torch
from scipy.special import expit
from torch import Tensor


def fit_logistic(columns: Tensor, same: np.ndarray, share: float = 0.5, doubt: float = 0) -> Tensor:
    """Return the weights that turn each pair's columns, ``(p, c)``, into its log ratio.

    Args:
        columns: Of about unit size. An intercept needs a column of ones.
        same: Whether each pair shows one person.
        share: What those pairs count for, together.
        doubt: The share of them that is taken to be wrong, so that even pairs that separate give
            finite weights.
    """
    table, prior = columns.double().numpy(), math.log(share / (1 - share))
    counts = np.where(same, share / same.sum(), (1 - share) / (~same).sum())
    targets, ridge = np.where(same, 1 - doubt, doubt**2), doubt**2

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = table @ weights + prior
        value = counts @ (np.logaddexp(0, logits) - targets * logits)
        slope = (counts * (expit(logits) - targets)) @ table
        return value + ridge * weights @ weights / 2, slope + ridge * weights

    def curvature(weights: np.ndarray) -> np.ndarray:
        chance = expit(table @ weights + prior)
        return table.T * counts * chance * (1 - chance) @ table + ridge * np.eye(len(weights))

    start = np.zeros(table.shape[1])
    found = scipy.optimize.minimize(
        loss, start, jac=True, hess=curvature, method="trust-exact", tol=1e-8
    )
    return torch.from_numpy(found.x)
