"""What κ gains over the cosine and over the embedding's norm."""

from mmhyperface.evaluation.stats.rejection import REJECTED_SHARE, error_of, surviving_pairs
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.scorer import Tempering
from mmhyperface.scoring.scorers import MLS, Cosine
from mmhyperface.structures.embedding import FaceEmbedding


def confidence_gains(
    pairs: Pairs, faces: FaceEmbedding, tempering: Tempering
) -> dict[str, float | None]:
    """Return the EER by each score, and cosine's without the least confident fifth of images."""
    scorers = dict(cosine=Cosine(), mls_raw=MLS(), mls=MLS(tempering=tempering))
    scores = {name: scorer.pairs(pairs, faces) for name, scorer in scorers.items()}
    figures: dict[str, float | None] = {k: Roc(s, pairs.same).eer() for k, s in scores.items()}
    for name, confidence in dict(
        rejected_by_kappa=faces.kappa, rejected_by_norm=faces.norm
    ).items():
        kept = surviving_pairs(pairs, confidence, REJECTED_SHARE)
        figures[name] = error_of(scores["cosine"][kept], pairs.same[kept])
    return figures
