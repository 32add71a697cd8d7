"""What κ gains over the cosine and over the embedding's norm."""

import numpy as np

from mmhyperface.evaluation.stats.pairs import Pairs, sample_pairs
from mmhyperface.evaluation.stats.rejection import error_of, surviving_pairs
from mmhyperface.evaluation.stats.similarity import score_pairs
from mmhyperface.evaluation.stats.verification import Roc

REJECTED_SHARE = 0.2
PAIRS_OF_A_KIND = 20_000


def mixed_pairs(labels: np.ndarray, views: int) -> dict[str, Pairs]:
    """Draw pairs over rows ``image * views + view``, where view 0 is clean and the rest damaged.

    Returns:
        ``clean`` pairs, and the same pairs ``mixed``, with half of their images damaged.
    """
    rng = np.random.default_rng(0)
    pairs = sample_pairs(labels, PAIRS_OF_A_KIND, rng)
    rows = np.stack([pairs.first, pairs.second]) * views
    damaged = rng.integers(1, views, rows.shape) if views > 1 else 0
    mixed = rows + damaged * rng.integers(2, size=rows.shape)
    return {
        name: Pairs(r[0], r[1], pairs.same) for name, r in dict(clean=rows, mixed=mixed).items()
    }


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
