"""Choosing images by person: to fit on, to hold out, or to judge by."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.people.grouping import find_people
from mmhyperface.people.pairs import PAIRS_OF_A_KIND, Pairs, has_mate, mixed_pairs, sample_pairs

FEWEST_PEOPLE = 4
MOST_JUDGED = 1500
_MOST_IMAGES_A_PERSON = 30
_RUN = 100


def sample_runs(size: int, count: int) -> np.ndarray:
    """Pick up to ``count`` indices in spread runs, as a person's images tend to lie together."""
    runs = np.array_split(np.arange(count := min(size, count)), math.ceil(count / _RUN))
    gaps = np.linspace(0, size - count, len(runs)).astype(np.int64)
    return np.concatenate([run + gap for run, gap in zip(runs, gaps, strict=True)])


def sample_people(faces: FaceSet, max_images: int) -> list[np.ndarray]:
    """Draw people with two images or more, in random order, up to ``max_images`` in all."""
    rng, chosen, room = np.random.default_rng(0), [], max_images
    people = [images for images in faces.people() if len(images) > 1]
    most = (
        len(faces)
        if len(faces) <= max_images
        else min(_MOST_IMAGES_A_PERSON, max(2, max_images // 20))
    )
    for person in rng.permutation(len(people)):
        if room < 2:
            break
        chosen.append(np.sort(rng.permutation(people[person])[: min(most, room)]))
        room -= len(chosen[-1])
    return chosen


def hold_out(
    labels: np.ndarray, share: float, most_images: float = math.inf, fewest: int = 2, seed: int = 0
) -> np.ndarray:
    """Mark the images of a share of the people with several, and of that share of the others.

    Of each kind, that is at most ``most_images``; but of the first, at least ``fewest`` people.
    """
    people, counts = np.unique(labels, return_counts=True)
    rng, held = np.random.default_rng(seed), list[np.ndarray]()
    for kind in filter(np.any, (counts > 1, counts == 1)):
        order = rng.permutation(np.flatnonzero(kind))
        room = int(np.searchsorted(np.cumsum(counts[order]), most_images))
        held.append(order[: max(0 if held else fewest, min(room, round(share * len(order))))])
    return np.isin(labels, people[np.concatenate(held)])


class People(NamedTuple):
    """Images, and who they show.

    Attributes:
        kind: ``"labels"``; ``"clusters"`` of embeddings; or ``"views"``, if nobody occurs twice,
            so that an image's only mate is its damaged copy.
        rows: The images.
        labels: Their people.
    """

    kind: str
    rows: np.ndarray
    labels: np.ndarray

    def select(self, which: np.ndarray) -> "People":
        return People(self.kind, self.rows[which], self.labels[which])

    def with_mates(self) -> "People":
        return self if self.kind == "views" else self.select(has_mate(self.labels))

    def among(self, faces: FaceSet) -> "People":
        """Keep the images that can be read, and that still have a mate."""
        return self.select(np.isin(self.rows, faces.readable(self.rows))).with_mates()

    def pairs(self, views: int = 2) -> dict[str, Pairs]:
        """Draw ``clean`` and ``mixed`` pairs, as ``mixed_pairs`` does."""
        if self.kind != "views":
            return mixed_pairs(self.labels, views)
        labels, rng = self.labels.repeat(views), np.random.default_rng(0)
        return dict(mixed=sample_pairs(labels, PAIRS_OF_A_KIND, rng))


def labelled_people(
    faces: FaceSet, need: str = "--val", fewest: int = FEWEST_PEOPLE, most: int = MOST_JUDGED
) -> People:
    """Sample people by their labels. ``need`` says in a message what they are for."""
    rows = np.concatenate(sample_people(faces, most) or [np.zeros(0, int)])
    people = People("labels", rows, np.array([*map(faces.label, rows.tolist())], int)).among(faces)
    if (count := len(np.unique(people.labels))) < fewest:
        raise InputError(
            f"{faces.source} has {count} people with two images or more, and {need} needs "
            f"{fewest}; hundreds are better. Give each person a folder, or a label."
        )
    return people


def found_people(mu: Tensor, kappa: Tensor, fewest: int = FEWEST_PEOPLE) -> People:
    """Find people by their embeddings. Only the rows of those who occur twice are kept."""
    rows, labels = np.arange(len(mu)), find_people(normalize(mu), fewest, kappa)
    if labels is None:
        return People("views", rows, rows)
    return People("clusters", rows, labels).with_mates()
