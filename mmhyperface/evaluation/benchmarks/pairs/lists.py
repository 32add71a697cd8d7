"""Pair lists: two images and whether they show one person. The kind is told by the content."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.datasets.sources.bins import FaceBin, is_bin, read_bin
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import is_image_name
from mmhyperface.io.names import Finder
from mmhyperface.io.tables import (
    ANY_DELIMITER,
    Row,
    clean_name,
    other_delimiter,
    read_rows,
    whole_number,
)
from mmhyperface.people.pairs import FOLDS, Pairs

_FLAGS = {"0", "1"}


class _Listed(NamedTuple):
    place: str
    first: str
    second: str
    same: bool


def read_pairs(path: str | Path, names: Sequence[str]) -> Pairs:
    """Read a list of pairs, in the order that gives its benchmark's ten folds.

    Args:
        path: Lines of ``image image label`` or ``label image image``, where 1 means the same
            person; LFW's, CALFW's or CPLFW's list; CFP's folder ``Protocol/Split/FP`` or ``FF``;
            or insightface's ``.bin``.
        names: The images at hand. They may have more or fewer leading folders than the list's
            names, or another suffix, as long as that leaves no doubt.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        listed = list(_cfp_pairs(path))
    elif is_bin(path):
        return consecutive_pairs(read_bin(path)[1], names, path)
    elif path.suffix.lower() == ".npy":
        raise InputError(
            f"{path} is an array, as in face.evoLVe's sets, and names no images. Give the set's "
            ".bin, or write 'image image label' lines."
        )
    else:
        listed = _listed_pairs(path, Finder(names))
    pairs = _find(listed, names)
    if len(listed) >= 10 * FOLDS and np.count_nonzero(np.diff(pairs.same)) == 1:
        warn(
            f"{path} lists one kind of pair and then the other, so its ten folds are not mixed, "
            "and the accuracy is not comparable with a benchmark's. Interleave the kinds."
        )
    return pairs


def _refuse_unsplit(path: Path, rows: list[Row], find: Finder) -> None:
    """Refuse a pair that has another delimiter, or it would be skipped as a title."""
    for line, fields in rows:
        if len(fields) == 1 and len(words := ANY_DELIMITER.split(fields[0])) in (3, 4):
            as_in_lfw = f"{words[0]}_{words[1]:0>4}"
            if find.is_named(as_in_lfw) or (len(words) == 3 and find.is_named(words[1])):
                raise other_delimiter(f"{path}, line {line}")


def _listed_pairs(path: Path, find: Finder) -> list[_Listed]:
    every_row = read_rows(path, find.is_named)
    _refuse_unsplit(path, every_row, find)
    if not any(row.names_a_file for row in every_row):
        return _bare_pairs(path, every_row, find) or list(_lfw_pairs(path, every_row, find))

    def is_heading(row: Row) -> bool:
        return not row.names_a_file and sum(map(find.is_named, row.fields)) < 2

    rows = list(dropwhile(is_heading, every_row))
    if len(first := rows[0].fields) == 2 and whole_number(first[1]) is not None:
        return _two_line_pairs(path, rows)
    if all(len(row.fields) == 1 for row in rows):
        return _folder_pairs(path, rows)
    filed: Any = list(takewhile(bool, (_person_and_file(path, row) for row in rows)))
    if len(filed) == len(rows) and len({own.same for own in filed}) == 2:
        return filed
    heading = [name.lower() for row in every_row[: -len(rows)][-1:] for name in row.fields]
    flags = [
        n for n in range(len(first)) if {*(f for r in rows for f in r.fields[n : n + 1])} == _FLAGS
    ]
    if len(heading) == len(first) and "label" in heading:
        flags = [heading.index("label")]
    if len(first) > 3 and len(flags) == 1:
        kept = [n for n, field in enumerate(first) if is_image_name(field)] + flags
        if "fold" in heading:
            note = f"{path}: the accuracy is over ten runs of lines, not over its column of folds."
            warn(note)
        rows = [
            Row(line, [fields[n] for n in kept] if len(fields) == len(first) else fields)
            for line, fields in rows
        ]
    return [_plain_pair(path, row) for row in rows]


def _person_and_file(path: Path, row: Row) -> _Listed | None:
    """LFW's line, with the names of files in place of their numbers."""
    words, place = " ".join(row.fields).split(), f"{path}, line {row.line}"
    if (shape := [*map(is_image_name, words)]) == [False, True, True]:
        return _Listed(place, f"{words[0]}/{words[1]}", f"{words[0]}/{words[2]}", True)
    if shape == [False, True, False, True]:
        return _Listed(place, "/".join(words[:2]), "/".join(words[2:]), False)
    return None


def _folder_pairs(path: Path, rows: list[Row]) -> list[_Listed]:
    """SLLFW's list: two lines a pair, which shows one person if their folders are the same."""
    if len(rows) % 2 or not all(folders := [dirname(clean_name(row.fields[0])) for row in rows]):
        raise InputError(
            f"{path} has one image a line, and so needs two lines a pair, each with its person's "
            "folder. Or write 'image image label'."
        )
    return [
        _Listed(f"{path}, line {a.line}", a.fields[0], b.fields[0], own == other)
        for a, b, own, other in zip(rows[::2], rows[1::2], folders[::2], folders[1::2], strict=True)
    ]


def pairs_of_set(faces: FaceSet, pair_list: str | Path | None) -> Pairs | None:
    """Read a list, or take a ``.bin``'s own pairs; ``None`` for a set with labels instead."""
    if pair_list is not None:
        return read_pairs(pair_list, faces.names)
    if isinstance(faces, FaceBin):
        return consecutive_pairs(faces.same, faces.names, faces.source)
    faces.require_labels()
    return None


def consecutive_pairs(same: np.ndarray, names: Sequence[str], source: str | Path) -> Pairs:
    """The pairs of a ``.bin``, whose images are named by their place in it."""
    if len(names) > 2 * len(same):
        raise InputError(
            f"{source} has {2 * len(same)} images, and there are {len(names)} embeddings. Embed "
            "that file itself."
        )
    listed = [
        _Listed(f"{source}, pair {n + 1}", str(2 * n), str(2 * n + 1), flag)
        for n, flag in enumerate(same)
    ]
    return _find(listed, names)


def _find(listed: list[_Listed], names: Sequence[str]) -> Pairs:
    find = Finder(names)
    table = np.array([(find(p.first, p.place), find(p.second, p.place), p.same) for p in listed])
    return Pairs(table[:, 0].copy(), table[:, 1].copy(), table[:, 2].astype(bool))


def _two_line_pairs(path: Path, rows: list[Row]) -> list[_Listed]:
    """CALFW's and CPLFW's lists. Any label but 0 means the same person."""
    listed = []
    for start in range(0, len(rows), 2):
        pair = rows[start : start + 2]
        labels = {whole_number(r.fields[-1]) if len(r.fields) == 2 else None for r in pair}
        if len(pair) < 2 or len(labels) > 1 or None in labels:
            raise InputError(
                f"{path}, line {pair[0].line}: {[row.fields for row in pair]} is no pair. In "
                "CALFW's form, a pair is two 'image label' lines with one label; is a line "
                "missing? To pair a labelled set, run 'mmhyperface pairs'."
            )
        images = (row.fields[0] for row in pair)
        listed.append(_Listed(f"{path}, line {pair[0].line}", *images, labels != {0}))  # type: ignore
    # All pairs of one kind come first. Fold k takes the k-th tenth of each.
    same = np.array([pair.same for pair in listed])
    if np.count_nonzero(np.diff(same)) > 1:
        return listed
    tenths = [np.array_split(np.flatnonzero(kind), FOLDS) for kind in (same, ~same)]
    return [listed[n] for fold in zip(*tenths, strict=True) for n in np.concatenate(fold)]


def _bare_pairs(path: Path, rows: list[Row], find: Finder) -> list[_Listed]:
    """Read pairs of names without a suffix, such as a pack's keys. LFW's list gives none."""
    rows = list(dropwhile(lambda r: len(r.fields) != 3 or r.fields[1] not in find, rows))
    if not rows or not (rows[0].fields[0] in find or rows[0].fields[2] in find):
        return []
    label_last = all(_same(row.fields[-1]) is not None for row in rows)
    return [_plain_pair(path, row, label_last) for row in rows]


def _same(label: str) -> bool | None:
    number = {"true": 1, "false": 0}.get(label.lower(), whole_number(label))
    return number == 1 if number in (-1, 0, 1) else None  # AgeDB's lists use -1.


def _plain_pair(path: Path, row: Row, label_last: bool = False) -> _Listed:
    fields = row.fields
    if len(fields) == 2:
        # In a line split by spaces, a leading label reads as the start of the first path.
        fields = [*re.split(r"\s+", fields[0], maxsplit=1), fields[1]]
    if len(fields) == 3:
        label_last = label_last or is_image_name(fields[0]) or _same(fields[0]) is None
        first, second, label = fields if label_last else (*fields[1:], fields[0])
        if (same := _same(label)) is not None:
            return _Listed(f"{path}, line {row.line}", first, second, same)
    raise InputError(
        f"{path}, line {row.line}: cannot read {row.fields}. Write 'image image label', with 1 "
        "for the same person and 0 for different people. Among more columns, head that one 'label'."
    )


def _lfw_pairs(path: Path, rows: list[Row], find: Finder) -> Iterator[_Listed]:
    count, promised = 0, None
    for line, fields in rows:
        numbers = [whole_number(field) for field in fields]
        shape = "".join("n" if number is None else "0" for number in numbers)
        if re.fullmatch(".00|.0.0", shape):  # A person's name may be a number too.
            people = fields[0], fields[0 if len(shape) == 3 else 2]
            shots = numbers[1], numbers[-1]
            first, second = (f"{p}/{p}_{n:04}.jpg" for p, n in zip(people, shots, strict=True))
            count += 1
            yield _Listed(f"{path}, line {line}", first, second, len(shape) == 3)
        # A line that names one of the people is a broken pair, not a title.
        elif count or (None in numbers and any(find.is_named(f"{p}_0001") for p in fields)):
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
            place = f"{path}, line {line}"
            yield _Listed(place, left[numbers[0]], right[numbers[1]], path.stem == "same")


def _cfp_images(path: Path) -> dict[int | None, str]:
    parts = (re.split(r"\s+", " ".join(row.fields), maxsplit=1) for row in read_rows(path))
    return {number: p[-1] for p in parts if (number := whole_number(p[0])) is not None}
