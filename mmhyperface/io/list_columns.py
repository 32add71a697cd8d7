"""Which column of a list of images says whom they show."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from mmhyperface.errors import InputError
from mmhyperface.io.images import is_image_name
from mmhyperface.io.tables import Row

Columns = Sequence[int | str] | None
"""The image's column and the label's, each by its heading or by its number from 1."""

# Headings that always mean the person, that mean it if no other column does, and that never do.
_SURE = re.compile(r"(person|identity)( ?id)?")
_LIKELY = re.compile(r"(label|class|subject|employee|student|person|(full )?name)( ?(id|name))?")
_NEVER = re.compile(
    r"row|index|unnamed: 0|age|sex|gender|group|department|team|site|camera|date|time|split|fold"
    r"|(note|comment|remark)s?|description|width|height|[xy]\d?|score|quality|pose"
    r"|(kappa|disagreement)( rank)?|(own|nearest) (cosine|label)"  # As ``audit`` writes them.
)
# The label's place in lists that have no heading: im2rec's, insightface's and MagFace's.
_FORMS = {
    r"\d+ \d+\.0+ IMAGE": 1,
    r"1 IMAGE \d+(( [-\d.]+){4}|( [-\d.]+){14})?": 2,
    r"IMAGE 0 \d+ 0": 2,
}
_ROWS = 1000


def _named(path: Path, column: int | str, heading: list[str], first: list[str]) -> int:
    if (name := _plain(str(column))) in heading:
        return heading.index(name)
    if name.isdecimal() and 0 < int(name) <= len(first):
        return int(name) - 1
    raise InputError(
        f"{path} has no column {column!r}; its data starts with {first}. Give a heading, or a "
        f"number from 1 to {len(first)}."
    )


def _plain(heading: str) -> str:
    return heading.casefold().replace("_", " ")


def _by_heading(heading: dict[int, str]) -> int | None:
    possible = {n: name for n, name in heading.items() if not _NEVER.fullmatch(name)}
    found = [n for n, name in possible.items() if _SURE.fullmatch(name)] or [*possible]
    return found[0] if len(found) == 1 and _LIKELY.fullmatch(possible[found[0]]) else None


def _by_form(rows: list[list[str]]) -> int | None:
    lines = [" ".join("IMAGE" if is_image_name(own) else own for own in row) for row in rows]
    fits = (n for form, n in _FORMS.items() if all(re.fullmatch(form, own) for own in lines))
    return next(fits, None)


def list_columns(
    path: Path, above: list[str], row: Row, later: Iterator[Row], columns: Columns
) -> tuple[int, int] | None:
    """Return the image's and the label's place among the cells of a list's first ``row``.

    ``above`` is the line before it. ``None`` stands for the plain ``path`` or ``path label``.
    """
    heading, first = [*map(_plain, above)], row.fields
    fits = not any(heading[len(first) :]) and not any(first[len(heading) :])
    heading = [*heading, *[""] * len(first)][: len(first)] if fits else []
    if columns is not None:
        found = [_named(path, column, heading, first) for column in columns]
        if len(found) != 2 or found[0] == found[1]:
            raise InputError(
                f"{path}: name two columns, the image's and the label's, not {columns}."
            )
        return found[0], found[1]
    filled = [n for n, cell in enumerate(first) if cell]
    files = [n for n in filled if Row(0, [first[n]]).names_a_file]
    image = next((n for n in filled if is_image_name(first[n])), (files or filled)[0])
    others = [n for n, cell in enumerate(first) if n != image and (cell or any(heading[n : n + 1]))]
    if len(filled) == 1 and len(others) < 2:
        return None
    named = {n: heading[n] for n in others} if heading else {}
    if named.get(0) == "" and first[0].isdecimal():  # A data frame's row numbers.
        named[0] = "row"
    if len(others) == 1:  # Any word may head the people, in any language.
        label = None if heading and _NEVER.fullmatch(heading[others[0]]) else others[0]
    elif heading:
        label = _by_heading(named)
    else:
        label = _by_form([first, *(own.fields for own in islice(later, _ROWS))])
    if label is None:
        shown, example = above if heading else first, others[0] + 1
        raise InputError(
            f"{path}, line {row.line}: cannot tell which of {shown} is the person. Name the "
            f"image's column and the person's, as in --columns {image + 1} {example} (in a config, "
            f"columns=[{image + 1}, {example}])."
        )
    return None if (image, label, len(others)) == (0, 1, 1) else (image, label)
