"""Preparing a collection of faces for grouping, by a model's ratio or else by the cosine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from mmhyperface.datasets.sources.face_set import spread
from mmhyperface.people.grouping import plain_evidence
from mmhyperface.people.linkage import Evidence, link
from mmhyperface.scoring.cosines import unit_rows
from mmhyperface.scoring.fitting import adapted
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import chosen
from mmhyperface.structures.embedding import FaceEmbedding

_MOST_ADAPTED_ON, _MOST_A_PERSON = 20_000, 20
_SURER_A_PERSON, _SUREST = 0.04, 8


def _evidence(scorer: Any, faces: FaceEmbedding) -> Evidence:
    ratio, (vectors, shares) = scorer.numbers, scorer._side(faces)
    return Evidence(*(own.float() for own in (vectors, shares, ratio.slope, ratio.offset)))


def evidence_of(scorer: Scorer, faces: FaceEmbedding) -> Evidence:
    """Prepare a collection for grouping: by the model's ratio, adapted to it, or by the cosine."""
    if not scorer.ratio:
        return plain_evidence(unit_rows(faces.mu, np.float32))
    scorer, sample = chosen(scorer, "llr"), faces.select(spread(len(faces.mu), _MOST_ADAPTED_ON))
    # Count each person once, or adapting would remove the features of the most photographed.
    # Among many people a group may be lookalikes, so it needs more evidence to count as one.
    rough = _evidence(scorer, sample)
    surer = min(int((np.bincount(link(rough)) > 1).sum()) * _SURER_A_PERSON, _SUREST)
    people = link(rough._replace(offset=rough.offset - surer))
    return _evidence(adapted(scorer, sample, people), faces)


def evidence_by_labels(
    scorer: Scorer, faces: FaceEmbedding, labels: np.ndarray
) -> Callable[[FaceEmbedding], Evidence]:
    """Return ``evidence_of`` for any part of a labelled set, which need not fit in memory."""
    order = np.argsort(labels, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    rows = order[place < _MOST_A_PERSON]
    rows = rows[spread(len(rows), _MOST_ADAPTED_ON)]
    if not scorer.ratio:
        line = plain_evidence(unit_rows(faces.mu[rows], np.float32), labels[rows])[2:]
        return lambda own: Evidence(
            unit_rows(own.mu, np.float32), torch.ones(len(own.mu), 1), *line
        )
    return partial(_evidence, adapted(chosen(scorer, "llr"), faces.select(rows), labels[rows]))
