"""Which column of a list of images says whom they show."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.io.images import is_image_name
from mmhyperface.io.tables import Row

_HEADINGS = "label", "person", "identity", "subject", "class", "name"
_ROWS = 20_000
Columns = Sequence[int | str] | None
"""The image's column and the label's, each by its heading or by its number from 1."""


def _named(path: Path, column: int | str, heading: list[str], first: list[str]) -> int:
    if (name := str(column).casefold()) in heading and len(heading) == len(first):
        return heading.index(name)
    if name.isdecimal() and 0 < int(name) <= len(first):
        return int(name) - 1
    raise InputError(
        f"{path} has no column {column!r}; its data starts with {first}. Give a heading, or a "
        f"number from 1 to {len(first)}."
    )


def _repeating(rows: list[list[str]], others: list[int]) -> list[int]:
    """Find the columns that could be labels: neither constant nor different on every line."""
    return [n for n in others if 1 < len({row[n] for row in rows}) < len(rows)]


def list_columns(
    path: Path, lines: Iterator[list[str]], columns: Columns = None
) -> tuple[int, int, int] | None:
    """Return how many fields a line has, and the image's and the label's place among them.

    ``None`` stands for the plain ``path`` or ``path label``.
    """
    heading: list[str] = []
    for first in lines:
        if Row(0, first).names_a_file:
            break
        heading = [name.casefold() for name in first]
    else:
        return None
    if 1 < len(first) == len(heading) - 1 and set(heading) & set(_HEADINGS):
        message = f"{path}: {first} has fewer fields than the heading {heading}. Is a cell empty?"
        warnings.warn(message, InputWarning, stacklevel=1)
    heading = [""] * (len(first) - len(heading)) + heading  # Row numbers may have none.
    if columns is not None:
        if (
            len(found := [_named(path, n, heading, first) for n in columns]) != 2
            or len({*found}) < 2
        ):
            raise InputError(
                f"{path}: name two columns, the image's and the label's, not {columns}."
            )
        return len(first), found[0], found[1]
    if len(first) < 3:
        return (2, 1, 0) if len(first) == 2 and not Row(0, first[:1]).names_a_file else None
    if len(images := [n for n, field in enumerate(first) if is_image_name(field)]) != 1:
        return None
    others = [n for n in range(len(first)) if n not in images]
    for name in _HEADINGS if len(heading) == len(first) else ():
        if named := [n for n in others if heading[n] == name]:
            return len(first), images[0], named[0]
    rows = [first, *islice(lines, _ROWS)]
    if any(len(row) != len(first) for row in rows):
        return None
    remedy = (
        "Name the columns, as in --columns 2 1 (in a config, columns=[2, 1]): the image's first."
    )
    if len(found := _repeating(rows, others)) != 1:
        raise InputError(f"{path}: cannot tell which of {first} is the label. {remedy}")
    message = f"{path}: column {found[0] + 1} is taken for the label. Is that wrong? {remedy}"
    warnings.warn(message, InputWarning, stacklevel=1)
    return len(first), images[0], found[0]
