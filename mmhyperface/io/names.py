"""Finding the image that a list means."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from mmhyperface.errors import InputError
from mmhyperface.io.images import is_image_name
from mmhyperface.io.tables import clean_name

_AMBIGUOUS, _CLAIMED = -1, -2
Files = Callable[[int], Path | None]


def stem(name: str) -> str:
    """Drop an image's suffix, which alignment tools often change."""
    return posixpath.splitext(name)[0] if is_image_name(name) else name


def _endings(name: str) -> Iterator[str]:
    """Yield a path, then the same without one leading folder after another."""
    while name:
        yield name
        name = name.partition("/")[2]


class Finder:
    """A name may have more or fewer leading folders, or another suffix, if that leaves no doubt.

    Args:
        names: The images at hand.
        files: Gives an image's file. More leading folders must then be those that it lies in.

    Attributes:
        repeats: For an image that is there several times, all its indices, by the first.
    """

    def __init__(self, names: Sequence[str], files: Files | None = None) -> None:
        self._files = files
        self._names = [clean_name(str(name)) for name in names]
        self._exact: dict[str, int] = {}
        self.repeats: dict[int, list[int]] = {}
        for index, name in enumerate(self._names):
            if (first := self._exact.setdefault(name, index)) != index:
                self.repeats.setdefault(first, [first]).append(index)
        self._claimed: dict[int, str] = {}

    def _table(self, spell: Callable[[str], Iterable[str]]) -> dict[str, int]:
        table: dict[str, int] = {}
        for name, index in self._exact.items():
            for spelling in spell(name):
                table[spelling] = _AMBIGUOUS if spelling in table else index
        return table

    # A million names make these large, and most lists never need them.
    @cached_property
    def _whole(self) -> dict[str, int]:
        return self._table(lambda name: {name, stem(name)})

    @cached_property
    def _ending(self) -> dict[str, int]:
        return self._table(lambda name: {*_endings(name), *_endings(stem(name))})

    def _look_up(self, listed: str) -> int | None:
        if listed in self._exact:
            return self._exact[listed]
        name = re.sub(r"^(\.\./)+", "", clean_name(listed))
        spellings = name, stem(name)
        found = [table[s] for s in spellings for table in (self._whole, self._ending) if s in table]
        if not found:
            found = [self._whole[e] for s in spellings for e in _endings(s) if e in self._whole]
            if found and found[0] >= 0 and self._files and (file := self._files(found[0])):
                places = (
                    stem(clean_name(own(file))) for own in (os.path.abspath, os.path.realpath)
                )
                inside = any(place.endswith(f"/{stem(name).lstrip('/')}") for place in places)
                return found[0] if inside else None
            # The list's folders were ignored: they must not be all that tells two images apart.
            if found and self._claimed.setdefault(found[0], name) != name:
                return _CLAIMED
        return found[0] if found else None

    def is_named(self, listed: str) -> bool:
        """Whether an image's path is this, or ends in it."""
        return stem(clean_name(listed)) in self._ending

    def __contains__(self, listed: object) -> bool:
        return self._look_up(str(listed)) not in (None, _CLAIMED)

    def get(self, listed: str, place: str) -> int | None:
        """Return the image's index, or ``None`` if there is none of that name."""
        if (index := self._look_up(listed)) == _AMBIGUOUS:
            raise InputError(f"{place}: several images are called {listed}. Give its whole path.")
        if index == _CLAIMED:
            raise InputError(
                f"{place}: {listed} is not among the images, unless it is one that an earlier line "
                "named in another folder. Give the folder that the list's paths start from."
            )
        return index

    def __call__(self, listed: str, place: str) -> int:
        if (index := self.get(listed, place)) is None:
            raise InputError(
                f"{place}: {listed} is not among the {len(self._names)} images, whose names are "
                f"like {self._names[0]}. Add the image to the data, or correct the line."
            )
        return index
