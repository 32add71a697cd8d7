"""Sets of faces that are made of other sets: part of one, or several in a row."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.datasets.sources.face_set import FaceSet


class Part(NamedTuple):
    """A set, and where it starts among the others."""

    start: int
    faces: FaceSet

    @property
    def stop(self) -> int:
        return self.start + len(self.faces)

    def holds(self, indices: np.ndarray) -> np.ndarray:
        return (self.start <= indices) & (indices < self.stop)


class Borrowed(FaceSet):
    """The images of some other sets, in a row, with these labels."""

    def __init__(self, sets: Sequence[FaceSet], labels: np.ndarray) -> None:
        self._sets, self._starts = sets, [0, *accumulate(map(len, sets))]
        self.source, self.labels = sets[0].source if sets else Path(), labels
        self.skip_damaged = any(faces.skip_damaged for faces in sets)
        self.question = next((faces.question for faces in sets if faces.question), None)

    def _locate(self, index: int) -> tuple[FaceSet, int]:
        number = bisect_right(self._starts, index) - 1
        return self._sets[number], index - self._starts[number]

    @property
    def files(self) -> list[Path]:
        return [path for faces in self._sets for path in faces.files]

    def index_bytes(self) -> Iterator[Any]:
        return (part for faces in self._sets for part in faces.index_bytes())

    def stored_in(self) -> Iterator[Path]:
        return (path for faces in self._sets for path in faces.stored_in())

    def name(self, index: int) -> str:
        faces, index = self._locate(index)
        return faces.name(index)

    def place(self, index: int) -> str:
        faces, index = self._locate(index)
        return faces.place(index)

    def path(self, index: int) -> Path | None:
        faces, index = self._locate(index)
        return faces.path(index)

    def person(self, index: int) -> str | None:
        faces, index = self._locate(index)
        return faces.person(index)

    def encoded(self, index: int) -> bytes:
        faces, index = self._locate(index)
        return faces.encoded(index)

    def decode(self, index: int) -> np.ndarray:
        faces, index = self._locate(index)
        return faces.decode(index)

    def crop(self, index: int) -> tuple[np.ndarray, int | None]:
        faces, own = self._locate(index)
        return super().crop(index) if self.aligned else faces.crop(own)


class Subset(Borrowed):
    index_bytes = FaceSet.index_bytes  # The whole set's index would not tell two subsets apart.

    def __init__(self, faces: FaceSet, indices: np.ndarray) -> None:
        super().__init__([faces], faces.labels[indices])
        self._indices = indices

    def _locate(self, index: int) -> tuple[FaceSet, int]:
        return self._sets[0], int(self._indices[index])


class JoinedFaces(Borrowed):
    """Named sets. Each keeps its own labels, so this is for testing and not for training."""

    def __init__(self, sets: Mapping[str, FaceSet]) -> None:
        labels = np.concatenate([np.zeros(0, int), *(faces.labels for faces in sets.values())])
        super().__init__(list(sets.values()), labels)
        self.parts = dict(zip(sets, map(Part, self._starts, self._sets), strict=True))


def readable_part(faces: FaceSet) -> FaceSet:
    """Return a set without the images that it would leave out."""
    return Subset(faces, faces.readable(range(len(faces)))) if faces.has_gaps else faces
