"""The mutual likelihood of PFE-G's diagonal Gaussians."""

import numpy as np
import torch

from mmhyperface.errors import InputError
from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.scores import Score
from mmhyperface.people.pairs import Pairs
from mmhyperface.structures.gaussian import gaussian_likelihood

_PAIRS_AT_ONCE = 1 << 10


def compare(pairs: Pairs, features: Features) -> np.ndarray:
    if features.settings.mirror != "fused":
        raise InputError("The similarity 'pfe' takes embeddings as they were fused. Drop --mirror.")
    mu, precision = (torch.tensor(x).double() for x in (features.mu, features.array("precision")))
    sides = (torch.from_numpy(side).split(_PAIRS_AT_ONCE) for side in (pairs.first, pairs.second))
    parts = ((mu[i], precision[i], mu[j], precision[j]) for i, j in zip(*sides, strict=True))
    return torch.cat([gaussian_likelihood(*part) for part in parts]).numpy()


def mean_precision(features: Features) -> np.ndarray:
    return features.array("precision").mean(axis=1)


SCORE = Score(compare, needs="precision", confidence=mean_precision)
