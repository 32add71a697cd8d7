"""What a gallery takes in, and what it refuses so that no name stands for the wrong face."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.photos import person_name
from mmhyperface.errors import InputError
from mmhyperface.fusion.pooling import pooled
from mmhyperface.inference.gallery_file import GalleryFile
from mmhyperface.inference.inferencer import FaceInferencer
from mmhyperface.inference.sameness import judge_of, one_person, same_among
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding

_MOST_COMPARISONS = 1_000_000_000
_LONGEST_NAME = 200


def valid_name(person: Any) -> str:
    name = person_name(person)
    if not name.strip() or len(name) > _LONGEST_NAME or "\0" in name:
        raise InputError(
            f"{name[:40]!r} cannot name a person. Use 1 to {_LONGEST_NAME} characters."
        )
    return name


def row_digest(mu: np.ndarray) -> str:
    return hashlib.sha256(mu.astype("<f4").tobytes()).hexdigest()[:32]


def check_numbering(
    file: GalleryFile, source: Any, people: list[str], images: Iterable[str]
) -> None:
    """Every pack counts from 0, so only a shared image shows that two mean the same people."""
    if "0" not in people or "0" not in file:
        return
    pairs = zip(people, images, strict=True)
    if not any(image and file.owner(image) == person for person, image in pairs):
        raise InputError(
            f"{source} numbers its people from 0, as a set in the gallery did. Give them names of "
            "their own in a list. If they are the same people, add the photos to that set."
        )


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
    if len(names) > 1:
        scores, places = judge.best(new, [new], min(len(names), 4))
        for row, column in np.argwhere(scores > same_among(everyone))[::-1]:
            if places[row, column] < row:
                found[names[row]] = names[places[row, column]]
    if len(file):
        scores, places = judge.best(new, file.blocks(), 1)
        rows = np.flatnonzero(scores[:, 0] > same_among(everyone))
        found.update(
            zip((names[row] for row in rows), file.people_at(places[rows, 0]), strict=True)
        )
    return found


def objections(
    file: GalleryFile,
    model: FaceInferencer,
    people: Sequence[str],
    images: Sequence[str],
    spooled: range,
) -> dict[int, str]:
    """Say, by row, why some images in the file's spool should not be enrolled, as these people."""
    judge, floor = judge_of(model.scorer), model.kappa_floor or 0
    kappa = model.scorer.tempering(np.array(file.spool.kappa[spooled.start : spooled.stop]))
    rows_of, found, new = defaultdict(list), dict[int, str](), {}
    for row in (row for row, image in enumerate(images) if file.owner(image) is None):
        if kappa[row] >= floor:
            rows_of[people[row]].append(row)
        else:
            found[row] = (
                f"is too poor: its κ of {kappa[row]:.4g} is under the floor of {floor:.4g}."
            )
    newcomers = sum(person not in file for person in rows_of)
    few = newcomers * (newcomers + len(file)) <= _MOST_COMPARISONS
    for person, rows in rows_of.items():
        if not (few or len(rows) > 1 or person in file):
            continue  # There is nothing to compare it with.
        faces = file.spool.select([spooled[row] for row in rows])
        unlike, fault = _unlike(file, judge, person, faces)
        found.update(dict.fromkeys(compress(rows, unlike), fault))
        if few and person not in file and not unlike.all():
            new[person] = faces.kappa[~unlike] @ faces.mu[~unlike]
    if new:
        for person, name in _aliases(
            file, judge, [*new], pooled(np.stack([*new.values()]))
        ).items():
            fault = f"shows {name}, who would be enrolled twice, also as {person}."
            found.update({row: fault for row in rows_of[person] if row not in found})
    return {
        row: f"{fault} To enrol it anyway, as for twins, give --force."
        for row, fault in found.items()
    }
