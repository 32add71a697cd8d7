"""Searching a gallery's file by its scorer."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from mmhyperface.inference.gallery_file import GalleryFile
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.decisions import stranger_threshold
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.results import Match

_PAIRS_AT_ONCE = 1 << 12
_PEOPLE_AT_ONCE = 1 << 13


def rank(
    file: GalleryFile, scorer: Scorer, queries: FaceEmbedding, positions: np.ndarray, k: int
) -> list[list[Match]]:
    """Score each query's candidates, of which -1 is none, and return the ``k`` best."""
    ranked, step = [], max(1, _PAIRS_AT_ONCE // int((positions >= 0).sum(axis=1).max(initial=1)))
    for start in range(0, len(positions), step):
        own = np.sort(positions[part := slice(start, start + step)])
        query, places = np.nonzero(own >= 0)[0], own[own >= 0]
        faces = FaceEmbedding.join([queries.select(part), file.at(places)])
        pairs = Pairs(query, len(own) + np.arange(len(query)), query >= 0)
        # Pair by pair, so that a score's rounding does not depend on the other candidates.
        scores = Scorer.pairs(scorer, pairs, faces)
        best = np.lexsort((-scores, query))[np.arange(len(query)) - query.searchsorted(query) < k]
        cosines = Scorer.pairs(Cosine(), pairs.select(best), faces)
        columns = file.people_at(places[best]), scores[best].tolist(), cosines.tolist()
        found = (Match(person=p, score=s, cosine=c) for p, s, c in zip(*columns, strict=True))
        ranked += [[*islice(found, count)] for count in (own >= 0).sum(axis=1).clip(max=k)]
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
        starts = range(0, len(people), _PEOPLE_AT_ONCE)
        blocks = (file.templates(people[start : start + _PEOPLE_AT_ONCE]) for start in starts)
        best = judge.best(file.stranger_faces(), blocks, 1)[0][:, 0]
        who = file.stranger_people()
        file.keep_strangers(~np.isin(who, who[best > bar]))


def unknown_threshold(
    file: GalleryFile, scorer: Scorer, device: Any, blocks: Iterable[FaceEmbedding]
) -> float | None:
    """Return the file's threshold. If a change has outdated it, search for its strangers again."""
    if "threshold" not in file.header:
        file.keep_strangers(~file.enrolled_strangers())
        strangers, threshold = file.stranger_faces(), None
        kept = scorer.tempering(strangers.kappa.astype(float)) >= (file.header["kappa_floor"] or 0)
        if len(file) and kept.any():
            scores = scorer.best(strangers.select(kept), blocks, 1, device)[0]
            threshold = stranger_threshold(
                scores[:, 0], file.stranger_people()[kept], file.header["fpir"]
            )
        file.header["threshold"] = threshold
    return file.header["threshold"]
