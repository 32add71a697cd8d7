"""Which column of a list of images says whom they show."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import is_image_name
from mmhyperface.io.tables import Row

_HEADINGS = "label", "person", "identity", "subject", "class", "name"
_ROWS = 20_000
_REMEDY = "Name the columns, as in --columns 2 1 (in a config, columns=[2, 1]): the image's first."
Columns = Sequence[int | str] | None
"""The image's column and the label's, each by its heading or by its number from 1."""


def _named(path: Path, column: int | str, heading: list[str], first: list[str]) -> int:
    if (name := str(column).casefold()) in heading:
        return heading.index(name)
    if name.isdecimal() and 0 < int(name) <= len(first):
        return int(name) - 1
    raise InputError(
        f"{path} has no column {column!r}; its data starts with {first}. Give a heading, or a "
        f"number from 1 to {len(first)}."
    )


def list_columns(
    path: Path, heading: list[str], first: list[str], later: Iterator[Row], columns: Columns
) -> tuple[int, int] | None:
    """Return the image's and the label's place among the fields of a list's ``first`` row.

    ``None`` stands for the plain ``path`` or ``path label``.
    """
    heading = [name.casefold() for name in heading]
    if 1 < len(first) == len(heading) - 1 and set(heading) & set(_HEADINGS):
        warn(f"{path}: {first} has fewer fields than the heading {heading}. Is a cell empty?")
    # Row numbers may have no heading. One that is longer than the row fits no column.
    heading = [""] * (len(first) - len(heading)) + heading if len(heading) <= len(first) else []
    if columns is not None:
        found = [_named(path, column, heading, first) for column in columns]
        if len(found) != 2 or found[0] == found[1]:
            raise InputError(
                f"{path}: name two columns, the image's and the label's, not {columns}."
            )
        return found[0], found[1]
    if len(first) < 3:
        return None if Row(0, first[:1]).names_a_file else (1, 0)
    if len(images := [n for n, field in enumerate(first) if is_image_name(field)]) != 1:
        return None
    for name in _HEADINGS:
        if named := [n for n, own in enumerate(heading) if own == name and n not in images]:
            return images[0], named[0]
    rows = [first, *(row.fields for row in islice(later, _ROWS))]
    if any(len(row) != len(first) for row in rows):
        return None
    # Labels are neither constant nor different on every line.
    varying = (n for n in range(len(first)) if 1 < len({row[n] for row in rows}) < len(rows))
    if len(found := [n for n in varying if n not in images]) != 1:
        raise InputError(f"{path}: cannot tell which of {first} is the label. {_REMEDY}")
    warn(f"{path}: column {found[0] + 1} is taken for the label. Is that wrong? {_REMEDY}")
    return images[0], found[0]
