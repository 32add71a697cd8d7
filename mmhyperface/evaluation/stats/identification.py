"""1:N identification against one gallery, in a closed and in an open set."""

from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import Measured, person_counts, share
from mmhyperface.evaluation.stats.summary import far_label
from mmhyperface.evaluation.stats.verification import allowed_errors
from mmhyperface.structures.embedding import FaceEmbedding

RANKS = (1, 5, 10)
FPIRS = (1e-1, 1e-2, 1e-3)


def identify(
    scorer: Any,
    probes: FaceEmbedding,
    probe_people: np.ndarray,
    gallery: FaceEmbedding,
    gallery_people: np.ndarray,
    resamples: int,
    population: int,
) -> Measured:
    """Measure the ranks of enrolled probes, and how many are found at each false-positive rate.

    As in insightface's ``ijb_evals.py``, the threshold is the ``⌊n · FPIR⌋``-th highest best score
    of the ``n`` probes that are not enrolled, and a probe is found at rank 1 strictly above it.
    """
    scores, entries = scorer.best(probes, [gallery], min(max(RANKS), len(gallery_people)))
    enrolled = np.isin(probe_people, gallery_people)
    if not enrolled.any():
        raise InputError("no probe's subject is in the gallery. Give lists of the same benchmark.")
    hits = (gallery_people[entries] == probe_people[:, None])[enrolled]
    within = {str(rank): hits[:, :rank].any(axis=1) for rank in RANKS}
    strangers = np.flatnonzero(~enrolled)[np.argsort(-scores[~enrolled, 0])]
    measurable = [rate for rate in FPIRS if len(strangers) and allowed_errors(rate, len(strangers))]

    def measure(counts: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        weights, passed = counts[probe_people[enrolled]], counts[probe_people[strangers]].cumsum()
        found: dict[str, Any] = dict.fromkeys(map(far_label, FPIRS))
        thresholds = dict(found)
        for rate in measurable:
            found[label := far_label(rate)] = np.nan
            if passed[-1]:
                errors = max(1, allowed_errors(rate, int(passed[-1])))
                thresholds[label] = float(scores[strangers[np.searchsorted(passed, errors)], 0])
                above = scores[enrolled, 0] > thresholds[label]
                found[label] = share(within["1"] & above, weights)
        ranks = {rank: share(inside, weights) for rank, inside in within.items()}
        return dict(rank=ranks, tpir_at_fpir=found), thresholds

    figures, thresholds = measure(np.ones(population))
    reached = {
        label: None if value is None else float((scores[strangers, 0] > value).mean())
        for label, value in thresholds.items()
    }
    sizes = dict(
        gallery=len(gallery_people), enrolled_probes=len(hits), other_probes=len(strangers)
    )
    draws = [measure(counts)[0] for counts in person_counts(population, resamples)]
    return Measured(dict(sizes, **figures, fpir_reached=reached, thresholds=thresholds), draws)
