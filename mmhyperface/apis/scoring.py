"""Scoring stored embeddings. No model is needed."""

from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError
from mmhyperface.formats.embeddings import read_embeddings
from mmhyperface.formats.pair_lists import read_pairs
from mmhyperface.protocols.pairs import score_pairs
from mmhyperface.protocols.summary import far_label
from mmhyperface.protocols.verification import Roc, fold_accuracy

_FARS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


def score_pair_list(
    embeddings: str | Path, pair_list: str | Path, similarity: str | None
) -> dict[str, Any]:
    """Return accuracy, EER and TAR@FAR; a FAR that the pairs are too few for gives ``None``."""
    names, mu, kappa = read_embeddings(embeddings)
    similarity = similarity or ("cosine" if kappa is None else "mls")
    if similarity == "mls" and kappa is None:
        raise InputError(
            f"{embeddings} has no kappa, which MLS needs. Use --similarity cosine, or embed with "
            "a model from 'mmhyperface fit-kappa'."
        )
    pairs = read_pairs(pair_list, names)
    scores = score_pairs(pairs, mu, kappa if similarity == "mls" else None)
    try:
        roc, accuracy = Roc(scores, pairs.same), fold_accuracy(scores, pairs.same)
    except InputError as error:
        raise InputError(f"{pair_list}: {error}") from None
    return dict(
        similarity=similarity,
        pairs=len(scores),
        accuracy=accuracy,
        eer=roc.eer(),
        tar_at_far={far_label(far): roc.tar_at_far(far) for far in _FARS},
    )
