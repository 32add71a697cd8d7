"""Searching a gallery's file by its scorer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmhyperface.inference.gallery_file import GalleryFile
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.decisions import stranger_threshold
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.results import Match

_QUERIES_AT_ONCE = 256


def rank(
    file: GalleryFile, scorer: Scorer, queries: FaceEmbedding, positions: np.ndarray, k: int
) -> list[list[Match]]:
    """Score each query's candidates, of which -1 is none, and return the ``k`` best."""
    ranked = []
    for start in range(0, len(positions), _QUERIES_AT_ONCE):
        own = positions[part := slice(start, start + _QUERIES_AT_ONCE)]
        (people, entries), query = file.at(own[own >= 0]), np.nonzero(own >= 0)[0]
        faces = FaceEmbedding.join([queries.select(part), entries])
        pairs = Pairs(query, len(own) + np.arange(len(query)), query >= 0)
        # The plain way, so that a score does not depend on which other candidates there are.
        scores, cosines = (Scorer.pairs(each, pairs, faces) for each in (scorer, Cosine()))
        for rows in np.split(np.arange(len(query)), (own >= 0).sum(axis=1).cumsum()[:-1]):
            best = rows[np.argsort(-scores[rows], kind="stable")[:k]]
            found = ((people[n], scores[n].item(), cosines[n].item()) for n in best)
            ranked.append([Match(person=p, score=s, cosine=c) for p, s, c in found])
    return ranked


def once_a_photo(answers: list[dict[str, Any]]) -> None:
    """Of several faces of one photo that pass for one person, only the best is known."""
    seen = set()
    known = [own for own in answers if own["box"] and own["person"]]
    for answer in sorted(known, key=lambda own: -own["matches"][0]["score"]):
        if (key := (answer["name"], answer["person"])) in seen:
            reason = f"Another face of this photo is more like {answer['person']}."
            answer.update(decision="unsure", person=None, reason=reason)
        seen.add(key)


def drop_strangers(file: GalleryFile, judge: Scorer, people: Sequence[str], bar: float) -> None:
    """Forget the strangers who, by any one of their photos, are one of some enrolled people."""
    people = [person for person in people if person in file] if len(file.strangers["mu"]) else []
    if people:
        best = judge.best(file.stranger_faces(), [file.templates(people)], 1)[0][:, 0]
        who = file.stranger_people()
        file.keep_strangers(~np.isin(who, who[best > bar]))


def unknown_threshold(file: GalleryFile, scorer: Scorer, device: Any) -> float | None:
    """Return the file's threshold. If a change has outdated it, search for its strangers again."""
    if "threshold" not in file.header:
        file.keep_strangers(~file.enrolled_strangers())
        strangers, threshold = file.stranger_faces(), None
        kept = scorer.tempering(strangers.kappa.astype(float)) >= (file.header["kappa_floor"] or 0)
        if len(file) and kept.any():
            scores = scorer.best(strangers.select(kept), file.blocks(), 1, device)[0]
            threshold = stranger_threshold(
                scores[:, 0], file.stranger_people()[kept], file.header["fpir"]
            )
        file.header["threshold"] = threshold
    return file.header["threshold"]
