"""What κ gains over the cosine and over the embedding's norm."""

import numpy as np

from mmhyperface.evaluation.stats.rejection import REJECTED_SHARE, error_of, surviving_pairs
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.cosines import score_pairs


def confidence_gains(
    pairs: Pairs, mu: np.ndarray, kappa: np.ndarray, tempered: np.ndarray, norm: np.ndarray
) -> dict[str, float | None]:
    """Return the EER by each score, and cosine's without the least confident fifth of images."""
    cosine = score_pairs(pairs, mu)
    scores = dict(
        cosine=cosine, mls_raw=score_pairs(pairs, mu, kappa), mls=score_pairs(pairs, mu, tempered)
    )
    figures: dict[str, float | None] = {k: Roc(s, pairs.same).eer() for k, s in scores.items()}
    for name, confidence in dict(rejected_by_kappa=kappa, rejected_by_norm=norm).items():
        kept = surviving_pairs(pairs, confidence, REJECTED_SHARE)
        figures[name] = error_of(cosine[kept], pairs.same[kept])
    return figures
