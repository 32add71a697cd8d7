"""A folder in which each folder is one person."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import UNLABELLED, ImageFiles
from mmhyperface.errors import InputError
from mmhyperface.io.images import is_image_name
from mmhyperface.io.people import Level, TwoReadingsError, people_by_folder
from mmhyperface.io.tables import as_text, clean_name
from mmhyperface.progress import tracked

# Hidden files, and the thumbnails, snapshots and deleted files that systems keep beside photos.
_CLUTTER = re.compile(
    r"\..*|__MACOSX|@eaDir|@__thumb|_?thumb(nail)?s|[@#]recycle|\$RECYCLE\.BIN|RECYCLER|[#~]snapshot"
    r"|@Recently-Snapshot|System Volume Information|lost\+found",
    re.IGNORECASE | re.DOTALL,
)


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the images below a folder, following links but not their cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not _CLUTTER.fullmatch(entry.name)]
    for entry in visible:
        if entry.is_dir():
            below = _walk(Path(entry.path), ancestors | {real})
            yield from (f"{entry.name}/{name}" for name in below)
        elif is_image_name(entry.name):
            yield entry.name


class FaceFolder(ImageFiles):
    """People are numbered in the order of their names. Loose images belong to nobody.

    So do all of them if two levels could be the people, as much work needs no people at all.
    """

    def __init__(self, source: Path, level: Level = None) -> None:
        self.source = source
        # Two spellings of a name would otherwise stay in the order of the listing.
        self._files = sorted(tracked(_walk(source), "Listing"))
        self._files.sort(key=lambda file: clean_name(file).split("/"))
        if not self._files:
            raise InputError(f"{source} holds no images. Put each person's in a folder in it.")
        try:
            people = people_by_folder([*map(as_text, self._files)], level)
        except TwoReadingsError as error:
            people, self.question = [""] * len(self._files), f"{source}: {error}"
        self._people = sorted(set(people) - {""})
        numbers = {person: number for number, person in enumerate(self._people)}
        self.labels = np.array([numbers.get(person, UNLABELLED) for person in people])

    def name(self, index: int) -> str:
        return clean_name(self._files[index])

    def person(self, index: int) -> str | None:
        return None if self.labels[index] == UNLABELLED else self._people[self.labels[index]]

    def path(self, index: int) -> Path:
        return self.source / self._files[index]

    def doubts(self) -> dict[str, str]:
        if not all(map(str.isdecimal, people := self._people)) or people == sorted(people, key=int):
            return {}
        return dict(
            numbered="Folders are numbered in the order of their names as text, so folder n does "
            "not get the label n. If a classifier needs that, give a list of 'path label' lines."
        )

    def index_bytes(self) -> Iterator[Any]:
        for index in tracked(range(len(self)), "Comparing the data"):
            size = path.stat().st_size if (path := self.path(index)).exists() else None
            yield os.fsencode(f"{self.name(index)} {size} ")

    def place(self, index: int) -> str:
        return str(self.path(index))
