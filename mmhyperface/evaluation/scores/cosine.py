"""The cosine between two directions."""

import numpy as np

from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.scores import Score
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.cosines import score_pairs


def compare(pairs: Pairs, features: Features) -> np.ndarray:
    return score_pairs(pairs, features.mu)


SCORE = Score(compare, pools=True)
