"""Sets of faces that are made of other sets: part of one, or several in a row."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Mapping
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
    """A set whose every image is one of another set."""

    @abstractmethod
    def _locate(self, index: int) -> tuple[FaceSet, int]: ...

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        faces, index = self._locate(index)
        return faces.name(index)

    def place(self, index: int) -> str:
        faces, index = self._locate(index)
        return faces.place(index)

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
        faces, index = self._locate(index)
        return faces.crop(index)


class Subset(Borrowed):
    def __init__(self, faces: FaceSet, indices: np.ndarray) -> None:
        self._faces, self._indices = faces, indices
        self.source, self.labels = faces.source, faces.labels[indices]
        self.skip_damaged = faces.skip_damaged

    def _locate(self, index: int) -> tuple[FaceSet, int]:
        return self._faces, int(self._indices[index])

    def stored_in(self) -> Iterator[Path]:
        return self._faces.stored_in()


class JoinedFaces(Borrowed):
    """Each set keeps its own labels, so this is for testing and not for training."""

    def __init__(self, sets: Mapping[str, FaceSet]) -> None:
        self._sets = list(sets.values())
        self._starts = [0, *accumulate(map(len, self._sets))]
        self.parts = dict(zip(sets, map(Part, self._starts, self._sets), strict=True))
        self.source = self._sets[0].source if sets else Path()
        self.labels = np.concatenate([np.zeros(0, int), *(faces.labels for faces in self._sets)])

    def _locate(self, index: int) -> tuple[FaceSet, int]:
        number = bisect_right(self._starts, index) - 1
        return self._sets[number], index - self._starts[number]

    def index_bytes(self) -> Iterator[Any]:
        for faces in self._sets:
            yield from faces.index_bytes()

    def stored_in(self) -> Iterator[Path]:
        return (path for faces in self._sets for path in faces.stored_in())


def readable_part(faces: FaceSet) -> FaceSet:
    """Return a set without the images that it would leave out."""
    return Subset(faces, faces.readable(range(len(faces)))) if faces.has_gaps else faces
