"""Which photos a gallery should refuse, so that a name never stands for the wrong face."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mmhyperface.fusion.pooling import pooled
from mmhyperface.inference.gallery_file import GalleryFile
from mmhyperface.inference.sameness import one_person, same_among
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding

_MOST_COMPARISONS = 1_000_000_000
_OVERRULE = "If that is wrong, as for twins, give --force."


def _unlike(
    file: GalleryFile, judge: Scorer, person: str, faces: FaceEmbedding
) -> tuple[np.ndarray, str]:
    """Mark the faces that are not the person's, and say why."""
    if person in file:
        own = one_person(judge, FaceEmbedding.join([file.templates([person]), faces]), True)[1:]
        return ~own, f"does not show {person}, as enrolled."
    own = one_person(judge, faces) if len(faces.mu) > 1 else np.ones(1, bool)
    if own.any():
        return ~own, f"does not show the person in the other photos of {person}."
    return ~own, f"and the other photos of {person} show different people."


def _aliases(
    file: GalleryFile, judge: Scorer, names: list[str], new: FaceEmbedding
) -> dict[str, str]:
    """For each new name whose face is enrolled, or is an earlier new name's, give that name."""
    found, everyone = {}, len(file) + len(names)
    if len(names) * everyone > _MOST_COMPARISONS:
        return {}
    if len(names) > 1:
        scores, places = judge.best(new, [new], min(len(names), 4))
        for row, column in np.argwhere(scores > same_among(everyone))[::-1]:
            if places[row, column] < row:
                found[names[row]] = names[places[row, column]]
    if len(file):
        scores, places = judge.best(new, file.blocks(), 1)
        rows = np.flatnonzero(scores[:, 0] > same_among(everyone))
        found.update(zip((names[row] for row in rows), file.at(places[rows, 0])[0], strict=True))
    return found


def objections(
    file: GalleryFile, judge: Scorer, people: Sequence[str], faces: FaceEmbedding
) -> dict[int, str]:
    """Say, by row, why some faces should not be enrolled as these people."""
    rows_of, found, new = defaultdict(list), dict[int, str](), {}
    for row, person in enumerate(people):
        rows_of[person].append(row)
    for person, listed in rows_of.items():
        unlike, fault = _unlike(file, judge, person, faces.select(rows := np.array(listed)))
        found.update(dict.fromkeys(rows[unlike].tolist(), fault))
        if person not in file and len(rows := rows[~unlike]):
            new[person] = faces.kappa[rows] @ faces.mu[rows]
    if new:
        for person, name in _aliases(
            file, judge, [*new], pooled(np.stack([*new.values()]))
        ).items():
            fault = f"shows {name}, who would be enrolled twice, also as {person}."
            found = dict.fromkeys(rows_of[person], fault) | found
    return {row: f"{fault} {_OVERRULE}" for row, fault in found.items()}
