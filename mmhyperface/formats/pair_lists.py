"""Pair lists: two images and whether they show one person."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.formats.images import is_image_name
from mmhyperface.formats.text import Row, clean_name, read_rows, whole_number, without_heading
from mmhyperface.protocols.pairs import Pairs

_AMBIGUOUS = -1


def read_pairs(path: str | Path, names: Sequence[str]) -> Pairs:
    """Read ``image image label`` or ``label image image`` lines; 1 means the same person.

    Args:
        path: The list.
        names: The images at hand. The list may leave out their leading folders, as long as
            that leaves no doubt.
    """
    path = Path(path).expanduser()
    rows = without_heading(read_rows(path))
    if not rows:
        raise InputError(f"{path} names no images. Write one 'image image label' on each line.")
    known = _index_by_ending(names)

    def find(name: str, row: Row) -> int:
        index = known.get(clean_name(name))
        if index is None:
            raise InputError(
                f"{path}, line {row.line}: {name} is not among the {len(names)} images, whose "
                f"names are like {names[0]}. Add the image to the data, or correct the line."
            )
        if index == _AMBIGUOUS:
            raise InputError(
                f"{path}, line {row.line}: several images are called {name}. Give its whole path."
            )
        return index

    table = np.empty((3, len(rows)), dtype=np.int64)
    for column, row in enumerate(rows):
        first, second, same = _parse(path, row)
        table[:, column] = find(first, row), find(second, row), same
    return Pairs(table[0], table[1], table[2].astype(bool))


def _parse(path: Path, row: Row) -> tuple[str, str, bool]:
    fields = row.fields
    if len(fields) == 2:
        # In a line split by spaces, a leading label reads as the start of the first path.
        fields = [*re.split(r"\s+", fields[0], maxsplit=1), fields[1]]
    if len(fields) == 3:
        first, second, label = fields if is_image_name(fields[0]) else (*fields[1:], fields[0])
        same = {"true": 1, "false": 0}.get(label.lower(), whole_number(label))
        if same in (0, 1):
            return first, second, bool(same)
    raise InputError(
        f"{path}, line {row.line}: cannot read {row.fields}. Write 'image image label', with 1 "
        "for the same person and 0 for different people."
    )


def _index_by_ending(names: Sequence[str]) -> dict[str, int]:
    known: dict[str, int] = {}
    for index, name in enumerate(names):
        while "/" in name:
            name = name.partition("/")[2]
            known[name] = _AMBIGUOUS if name in known else index
    return known | {name: index for index, name in enumerate(names)}
