"""The mutual likelihood of two von Mises-Fisher distributions."""

import numpy as np

from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.scores import Score
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.cosines import score_pairs


def compare(pairs: Pairs, features: Features) -> np.ndarray:
    return score_pairs(pairs, features.mu, features.kappa)


SCORE = Score(compare, needs="kappa", pools=True)
