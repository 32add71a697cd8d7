"""Pair lists: two images and whether they show one person. The kind is told by the content."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.formats.images import is_image_name
from mmhyperface.formats.text import Row, clean_name, read_rows, whole_number, without_heading
from mmhyperface.protocols.pairs import Pairs

_AMBIGUOUS = -1


class _Listed(NamedTuple):
    place: str
    first: str
    second: str
    same: bool


def read_pairs(path: str | Path, names: Sequence[str]) -> Pairs:
    """Read a list of pairs, in its own order, which gives the benchmarks their folds.

    Args:
        path: Lines of ``image image label`` or ``label image image``, where 1 means the same
            person; or LFW's ``pairs.txt``; or CFP's folder ``Protocol/Split/FP`` or ``FF``.
        names: The images at hand. They may have more or fewer leading folders than the list's
            names, or another suffix, as long as that leaves no doubt.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        listed = list(_cfp_pairs(path))
    elif rows := without_heading(every_row := read_rows(path)):
        listed = [_plain_pair(path, row) for row in rows]
    else:
        listed = list(_lfw_pairs(path, every_row))
    find = _Finder(names)
    table = np.array([(find(p.first, p.place), find(p.second, p.place), p.same) for p in listed])
    return Pairs(table[:, 0].copy(), table[:, 1].copy(), table[:, 2].astype(bool))


def _plain_pair(path: Path, row: Row) -> _Listed:
    fields = row.fields
    if len(fields) == 2:
        # In a line split by spaces, a leading label reads as the start of the first path.
        fields = [*re.split(r"\s+", fields[0], maxsplit=1), fields[1]]
    if len(fields) == 3:
        first, second, label = fields if is_image_name(fields[0]) else (*fields[1:], fields[0])
        same = {"true": 1, "false": 0}.get(label.lower(), whole_number(label))
        if same in (0, 1):
            return _Listed(f"{path}, line {row.line}", first, second, bool(same))
    raise InputError(
        f"{path}, line {row.line}: cannot read {row.fields}. Write 'image image label', with 1 "
        "for the same person and 0 for different people."
    )


def _lfw_pairs(path: Path, rows: list[Row]) -> Iterator[_Listed]:
    count, promised = 0, None
    for line, fields in rows:
        numbers = [whole_number(field) for field in fields]
        shape = "".join("n" if number is None else "0" for number in numbers)
        if shape in ("n00", "n0n0"):
            people = fields[0], fields[0 if shape == "n00" else 2]
            shots = numbers[1], numbers[-1]
            first, second = (f"{p}/{p}_{n:04}.jpg" for p, n in zip(people, shots, strict=True))
            count += 1
            yield _Listed(f"{path}, line {line}", first, second, shape == "n00")
        elif count:
            raise InputError(
                f"{path}, line {line}: cannot read {fields}. LFW's lines are 'name 1 2' or "
                "'name 1 other 2'."
            )
        elif shape in ("0", "00"):
            promised = 2 * int(np.prod([number or 0 for number in numbers]))
    if not count:
        raise InputError(
            f"{path} names no images. Write 'image image label' on each line, or give LFW's "
            "pairs.txt, or CFP's whole folder Protocol/Split/FP."
        )
    if promised not in (None, count):
        raise InputError(
            f"{path} has {count} pairs, and its first line promises {promised}, so the folds "
            "would be wrong. Copy the list again, or remove that line."
        )


def _cfp_pairs(split: Path) -> Iterator[_Listed]:
    split = split.resolve()
    folds = sorted(same.parent for same in split.glob("[!.]*/same.txt"))
    if split.name.upper() not in ("FF", "FP") or len(folds) != 10:
        raise InputError(
            f"{split} is not CFP's Protocol/Split/FP or Protocol/Split/FF with its ten folds "
            f"({len(folds)} found). Give one of those folders, or a pair list."
        )
    lists = [split.parents[1] / f"Pair_list_{view}.txt" for view in split.name.upper()]
    left, right = map(_cfp_images, lists)
    for path in (fold / name for fold in folds for name in ("same.txt", "diff.txt")):
        for line, fields in read_rows(path):
            numbers = [whole_number(field) for field in fields]
            if len(numbers) != 2 or numbers[0] not in left or numbers[1] not in right:
                raise InputError(
                    f"{path}, line {line}: {fields} are not numbers from {lists[0].name} and "
                    f"{lists[1].name}. Copy the protocol again."
                )
            yield _Listed(
                f"{path}, line {line}", left[numbers[0]], right[numbers[1]], path.stem == "same"
            )


def _cfp_images(path: Path) -> dict[int | None, str]:
    parts = (re.split(r"\s+", " ".join(row.fields), maxsplit=1) for row in read_rows(path))
    return {number: p[-1] for p in parts if (number := whole_number(p[0])) is not None}


def _endings(name: str) -> Iterator[str]:
    """Yield a path, then the same without one leading folder after another."""
    while name:
        yield name
        name = name.partition("/")[2]


class _Finder:
    """Find the image that a list means."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [clean_name(str(name)) for name in names]
        self._whole: dict[str, int] = {}
        self._ending: dict[str, int] = {}
        self._claimed: dict[int, str] = {}
        for index, name in enumerate(self._names):
            for spelling in {name, self._stem(name)}:
                self._whole[spelling] = _AMBIGUOUS if spelling in self._whole else index
                for ending in _endings(spelling):
                    self._ending[ending] = _AMBIGUOUS if ending in self._ending else index

    @staticmethod
    def _stem(name: str) -> str:
        return posixpath.splitext(name)[0] if is_image_name(name) else name

    def __call__(self, listed: str, place: str) -> int:
        name = re.sub(r"^(\.\./)+", "", clean_name(listed))
        spellings = name, self._stem(name)
        found = [table[s] for s in spellings for table in (self._whole, self._ending) if s in table]
        if not found:
            found = [self._whole[e] for s in spellings for e in _endings(s) if e in self._whole]
            # The list's folders were ignored: they must not be all that tells two images apart.
            if found and self._claimed.setdefault(found[0], name) != name:
                found = []
        if not found:
            raise InputError(
                f"{place}: {listed} is not among the {len(self._names)} images, whose names are "
                f"like {self._names[0]}. Add the image to the data, or correct the line."
            )
        if found[0] == _AMBIGUOUS:
            raise InputError(f"{place}: several images are called {listed}. Give its whole path.")
        return found[0]
