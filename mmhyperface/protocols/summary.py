"""The usual figures of one set of embeddings, by cosine and by MLS."""

from collections.abc import Sequence

import numpy as np

from mmhyperface.protocols.gains import eer_after_rejection
from mmhyperface.protocols.pairs import Pairs, score_pairs, surviving_pairs
from mmhyperface.protocols.verification import Roc, fold_accuracy


def verification_figures(
    pairs: Pairs,
    mu: np.ndarray,
    kappa: np.ndarray | None,
    fars: Sequence[float],
    reject: Sequence[float],
) -> dict[str, float | None]:
    """Return figures keyed like ``"mls/eer"``, with ``None`` where the pairs are too few."""
    figures: dict[str, float | None] = {}
    kept = {} if kappa is None else {s: surviving_pairs(pairs, kappa, s) for s in reject}
    for name, weights in [("cosine", None)] + ([] if kappa is None else [("mls", kappa)]):
        scores = score_pairs(pairs, mu, weights)
        roc = Roc(scores, pairs.same)
        figures[f"{name}/accuracy"] = fold_accuracy(scores, pairs.same, pairs.exhaustive)
        figures[f"{name}/eer"] = roc.eer()
        for far in fars:
            figures[f"{name}/tar@far={far_label(far)}"] = roc.tar_at_far(far)
        for share, left in kept.items():
            figures[f"{name}/eer@reject={share:g}"] = eer_after_rejection(pairs, scores, left)
    return figures


def far_label(far: float) -> str:
    """Spell a FAR as in ``1e-04`` or ``2.5e-03``."""
    return np.format_float_scientific(far, trim="-", exp_digits=2)
