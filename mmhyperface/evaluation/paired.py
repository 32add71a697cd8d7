"""The figures that a comparison of methods needs, each with its resamples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmhyperface.evaluation.benchmarks.pairs.protocol import infer_people
from mmhyperface.evaluation.features import Features, Settings, similarities_of
from mmhyperface.evaluation.stats.rejection import REJECTED_SHARE, rejection_curve, surviving_pairs
from mmhyperface.evaluation.stats.summary import Reading, verify_pairs
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.people.pairs import Pairs, all_pairs, paired_people
from mmhyperface.scoring.scorers import MLS
from mmhyperface.structures.embedding import FaceEmbedding


def _eer(pairs: Pairs, scores: np.ndarray, people: np.ndarray) -> tuple[float | None, list[float]]:
    if pairs.same.all() or not pairs.same.any():
        return None, []
    figures, draws = verify_pairs(pairs, scores, people, Reading(fars=()), folds=False)
    return figures["eer"], [draw["eer"] for draw in draws]


def resampled_figures(
    embeddings: Embeddings, pairs: Pairs | None, labels: np.ndarray, fars: Sequence[float]
) -> dict[str, dict[str, Any]]:
    """Give the ``value`` and the ``draws`` of the EER, the TARs and the area under rejection.

    Keys start with ``cosine/`` or with ``mls/``. For PFE-G, or a model that names a scorer, the
    latter is its own score; ``mls_raw/eer`` is by the untempered κ. Images are rejected by the
    model's own confidence, or else by the norm; ``cosine/eer@reject=0.2`` is one point of that
    curve. Without ``pairs``, all are scored.
    """
    pairs, table = pairs or all_pairs(labels), {}
    people = labels if (labels >= 0).all() else infer_people(pairs, embeddings.names)
    people = paired_people(pairs, people)
    # Beside the cosine stands one more score: the model's own, or else its confidence's.
    own = [*similarities_of(embeddings).values()][1:][-1:]
    for similarity, name in zip(["cosine", *own], ("cosine", "mls"), strict=False):
        features = Features(embeddings, Settings(similarity, fars=fars))
        settings, scores = features.settings, features.compare(pairs)
        figures, draws = verify_pairs(pairs, scores, people, settings.reading, folds=False)
        confidence = next(iter(features.confidences().values()))
        curve = rejection_curve(pairs, scores, confidence, people, None, settings.resamples)
        table[f"{name}/eer"] = figures["eer"], [draw["eer"] for draw in draws]
        for far, tar in figures["tar_at_far"].items():
            table[f"{name}/tar@far={far}"] = tar, [draw["tar_at_far"][far] for draw in draws]
        table[f"{name}/area"] = curve.figures["area"], [draw["area"] for draw in curve.draws]
        if name == "cosine":
            left = surviving_pairs(pairs, confidence, REJECTED_SHARE)
            table[f"cosine/eer@reject={REJECTED_SHARE}"] = _eer(
                pairs.select(left), scores[left], people
            )
    if "kappa_raw" in embeddings:
        scores = MLS().pairs(pairs, FaceEmbedding(features.mu, embeddings.numbers("kappa_raw")))
        table["mls_raw/eer"] = _eer(pairs, scores, people)
    return {
        key: dict(value=value, draws=[draw if np.isfinite(draw) else None for draw in drawn])
        for key, (value, drawn) in table.items()
        if value is not None
    }
