"""Tables that say something about each image: numbers or a group in, CSV out."""

import csv
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.io.files import atomic_path
from mmhyperface.io.images import is_image_name
from mmhyperface.io.names import Finder, stem
from mmhyperface.io.tables import (
    FAILED_WORD,
    Row,
    WithGap,
    clean_name,
    image_rows,
    iter_rows,
    real_number,
    unreadable,
)

NO_GROUP = "(no group)"
_SCORES = "image … score"
_GUARD = re.compile(r"^'(?= *[=+@-])")  # What ``write_csv`` puts before a name like a formula.


def _image_column(row: Row) -> int:
    """Find the first field that is an image's name; without one, the image comes first."""
    return next((n for n, field in enumerate(row.fields) if is_image_name(field)), 0)


def _text_columns(first: Row) -> set[int]:
    """Find the columns of words, such as a person's name. ``NaN`` and ``#N/A`` are not words."""
    beside = dict(enumerate(first.fields))
    del beside[_image_column(first)]
    words = {
        n for n, field in beside.items() if field[0].isalpha() and not FAILED_WORD.match(field)
    }
    return words if len(words) < len(beside) else set()


def _without(columns: set[int], fields: list[str]) -> list[str]:
    return [field for n, field in enumerate(fields) if n not in columns]


def _numeric_rows(path: Path, form: str, find: Finder) -> Iterator[Row]:
    """Yield the rows without the columns that hold words on every line."""
    first = next(rows := image_rows(path, form, find, find.is_named))
    text = _text_columns(first)
    for row in chain([first], rows):
        if text and len(row.fields) != len(first.fields):
            raise unreadable(path, row, form)
        if any(real_number(row.fields[n]) is not None for n in text):
            raise unreadable(path, first, form)
        yield Row(row.line, _without(text, row.fields)) if text else row


def read_image_table(
    path: Path,
    names: Sequence[str],
    form: str,
    widths: Collection[int] = (),
    blanks: bool = False,
) -> np.ndarray:
    """Read lines of an image and numbers. Images without a line get NaN; other lines are unused.

    Args:
        path: The file.
        names: The images at hand.
        form: What a line looks like, for messages.
        widths: How many numbers a line may have; by default, as many as the first. Shorter lines
            are filled with NaN.
        blanks: A line with only an image counts as no line.
    """
    find, table = Finder(names), None
    most, gapped = 0, dict[int, Row]()
    for row in _numeric_rows(path, form, find):
        at = _image_column(row)
        name = _GUARD.sub("", row.fields[at])
        numbers = [real_number(field) for field in row.fields[at + 1 :] or row.fields[:at]]
        if blanks and not numbers:
            continue
        widths = widths or [max(1, len(numbers))]
        if len(numbers) not in widths or None in numbers:
            raise unreadable(path, row, form)
        most = max(most, len(numbers))
        if isinstance(row.fields, WithGap):
            gapped.setdefault(len(numbers), row)
        if gapped and min(gapped) < most:  # The later numbers would move up a column.
            raise InputError(f"{path}, line {gapped[min(gapped)].line}: a cell is empty. Fill it.")
        values = np.array([*numbers, *[np.nan] * (max(widths) - len(numbers))])
        place = f"{path}, line {row.line}"
        if table is None:
            table = np.full((len(names), len(values)), np.nan)
        if (index := find.get(name, place)) is None:
            continue
        if not np.isnan(table[index, 0]) and not np.array_equal(table[index], values, True):
            raise InputError(
                f"{place}: {name} had other numbers on an earlier line. Keep one line; "
                "for two faces in a photo, give each a copy of the file."
            )
        table[find.repeats.get(index, index)] = values
    if table is None:
        raise InputError(f"{path} holds no numbers. Write '{form}' on each line.")
    return table


def column_names(path: Path, names: Sequence[str], count: int) -> list[str] | None:
    """Read what a line above the data calls its ``count`` columns of numbers, if one fits them."""
    first = next(image_rows(path, _SCORES, find := Finder(names), find.is_named))
    width, text = len(first.fields), _text_columns(first)
    first = Row(first.line, _without(text, first.fields)) if text else first
    at = _image_column(first)
    for row in reversed([*takewhile(lambda row: row.line < first.line, iter_rows(path))]):
        # A column of row numbers, or that of the images, may have no heading.
        heading = _without(text, [""] * (width - len(row.fields)) + row.fields)
        if count <= at == len(first.fields) - 1:
            found = heading[-len(first.fields) :][:count]
        else:
            found = heading[at + 1 :][:count]
        if len(found) == count and all(name[:1].isalpha() for name in found):
            return None if isinstance(first.fields, WithGap) else found
    return None


def read_score_columns(
    paths: Sequence[str | Path],
    names: Sequence[str],
    needed: np.ndarray,
    taken: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """Read every column of numbers in some files. The images in ``needed`` must have them.

    A column goes by its heading, with its file's stem before it if that name is ``taken``. Without
    a heading it goes by that stem, or by ``outside`` if it is the only one.
    """
    found: dict[str, np.ndarray] = {}
    for path in (Path(path).expanduser() for path in paths):
        table = read_image_table(path, names, _SCORES, blanks=True)
        if len(missing := needed[np.isnan(table[needed, 0])]):
            raise InputError(
                f"{path} has no score for {names[missing[0]]} ({len(missing)} images have none). "
                "Add a line for each."
            )
        count, plain = table.shape[1], "outside" if len(paths) == 1 else path.stem
        numbered = [f"{path.stem}.{n + 1}" for n in range(count)] if count > 1 else [plain]
        for name, column in zip(column_names(path, names, count) or numbered, table.T, strict=True):
            while name in found or name in taken:
                name = f"{path.stem}.{name}"
            found[name] = column
    return found


def read_scores(path: str | Path, names: Sequence[str], needed: np.ndarray) -> np.ndarray:
    """Read the last number of each image's line."""
    return [*read_score_columns([path], names, needed).values()][-1]


def person_names(name: str) -> list[str]:
    """What an image's person may be called: a folder above it, or LFW's ``Name_0001``."""
    *folders, file = clean_name(name).split("/")
    return [*folders[::-1], re.sub(r"_[0-9]+$", "", stem(file))]


def _group_rows(path: Path, known: Callable[[str], bool]) -> Iterator[Row]:
    """Of more than two columns, keep the image's or the person's, and the one headed ``group``."""
    heading: list[str] = []
    for row in iter_rows(path, known):
        if not heading and "group" in (names := [field.casefold() for field in row.fields]):
            heading = names
        if len(row.fields) == len(heading) > 2:
            group = row.fields[at := heading.index("group")]
            keys = sorted(
                _without({at}, row.fields), key=lambda key: (not known(key), not is_image_name(key))
            )
            row = Row(row.line, [keys[0], group])
        yield row


def read_groups(path: str | Path, names: Sequence[str]) -> np.ndarray:
    """Read ``image, group`` or ``person, group`` lines. An image's own line beats its person's."""
    path, find, form = Path(path).expanduser(), Finder(names), "image or person, group"
    images_of: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        for person in set(person_names(name)):
            images_of[person].append(index)
    by_image, by_person, unused = dict[int, str](), dict[int, str](), []
    spellings: dict[str, str] = {}  # "Female" and "female" are one group, spelt as it first was.
    swapped: bool | None = None  # Whether the group comes first, as the first line that fits says.
    for row in _group_rows(path, lambda name: clean_name(name) in images_of or find.is_named(name)):
        if swapped is None:
            known = [clean_name(field) in images_of or field in find for field in row.fields]
            swapped = known == [False, True] if any(known) else None
        fields = row.fields[::-1] if swapped else row.fields
        key, place = clean_name(fields[0]), f"{path}, line {row.line}"
        own = None if key in images_of else find.get(key, place)
        table, indices = (
            (by_person, images_of.get(key, []))
            if own is None
            else (by_image, find.repeats.get(own, [own]))
        )
        if not indices:
            unused += [row] if by_image or by_person else []  # A heading comes first.
            continue
        if len(row.fields) != 2:
            raise unreadable(path, row, form)
        group = unicodedata.normalize("NFC", fields[1])
        group = spellings.setdefault(group.casefold(), group)
        if any(table.setdefault(index, group) != group for index in indices):
            raise InputError(f"{place}: an earlier line gave {key} another group. Keep one.")
    if not by_image and not by_person:
        raise InputError(
            f"{path} names none of the images, which are like {names[0]}, and none of their "
            f"folders. Write '{form}' on each line."
        )
    groups = [by_image.get(n, by_person.get(n, NO_GROUP)) for n in range(len(names))]
    notes = []
    if unused:
        first = f"line {unused[0].line}: {unused[0].fields} names no image or person here"
        notes.append(f"{first} ({len(unused)} lines are not used)")
    if missing := groups.count(NO_GROUP):
        notes.append(f"{names[groups.index(NO_GROUP)]} has no group ({missing} images have none)")
    if notes:
        warnings.warn(f"{path}: {'; '.join(notes)}.", InputWarning, stacklevel=1)
    return np.array(groups)


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # A spreadsheet would run what starts like a formula.
        return "'" + value if value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value
    if isinstance(value, float | np.floating):
        return f"{value:.7g}" if np.isfinite(value) else ""
    return value


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a table in which text stays text. NaN and ``None`` are left empty."""
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)
