"""A folder in which each folder is one person."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import UNLABELLED, ImageFiles
from mmhyperface.errors import InputError
from mmhyperface.io.images import is_image_name
from mmhyperface.io.tables import clean_name
from mmhyperface.progress import tracked


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the images below a folder, following links but not their cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    for entry in visible:
        if entry.is_dir():
            below = _walk(Path(entry.path), ancestors | {real})
            yield from (f"{entry.name}/{name}" for name in below)
        elif is_image_name(entry.name):
            yield entry.name


class FaceFolder(ImageFiles):
    """People are numbered in the order of their names. Loose images belong to nobody."""

    def __init__(self, source: Path) -> None:
        self.source = source
        # Two spellings of a name would otherwise stay in the order of the listing.
        self._files = sorted(tracked(_walk(source), "Listing"))
        self._files.sort(key=lambda file: clean_name(file).split("/"))
        if not self._files:
            raise InputError(f"{source} holds no images. Put each person's in a folder in it.")
        people: dict[str, int] = {}
        parts = (clean_name(file).partition("/") for file in self._files)
        labels = [
            people.setdefault(top, len(people)) if sep else UNLABELLED for top, sep, _ in parts
        ]
        self.labels = np.array(labels)

    def name(self, index: int) -> str:
        return clean_name(self._files[index])

    def person(self, index: int) -> str | None:
        return None if self.labels[index] == UNLABELLED else self.name(index).partition("/")[0]

    def path(self, index: int) -> Path:
        return self.source / self._files[index]

    def doubts(self) -> dict[str, str]:
        tops = dict.fromkeys(name.partition("/")[0] for name in self.names if "/" in name)
        hints, people = {}, list(tops)
        below = {tuple(name.split("/")[:2]) for name in self.names if name.count("/") > 1}
        if len(below) > len(people) and len({inner for _, inner in below}) == len(below):
            hints["nested"] = (
                f"The {len(people)} top folders are taken for people, but there may be "
                f"{len(below)} people one folder down. If so, list 'path person' lines."
            )
        if all(map(str.isdecimal, people)) and people != sorted(people, key=int):
            hints["numbered"] = (
                "Folders are numbered in the order of their names as text, so folder n does not "
                "get the label n. If a classifier needs that, give a list of 'path label' lines."
            )
        return hints

    def index_bytes(self) -> Iterator[Any]:
        for index in tracked(range(len(self)), "Comparing the data"):
            size = path.stat().st_size if (path := self.path(index)).exists() else None
            yield os.fsencode(f"{self.name(index)} {size} ")

    def place(self, index: int) -> str:
        return str(self.path(index))
