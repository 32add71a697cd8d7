"""Tables that say something about each image: numbers or a group in, CSV out."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, warn
from mmhyperface.io.files import atomic_path
from mmhyperface.io.images import is_image_name
from mmhyperface.io.names import Files, Finder
from mmhyperface.io.tables import (
    FAILED_WORD,
    Row,
    WithGap,
    clean_name,
    iter_rows,
    real_number,
    split_titles,
    unreadable,
)

NO_GROUP = "(no group)"
_IMAGE_HEADING = re.compile(r"(?i)^(image|img|photo|picture|file|path|name)[ _]?(name|path|id)?$")
GUARD = re.compile(r"^'(?= *[=+@-])")  # What ``write_csv`` puts before a name like a formula.


def _number_columns(fields: list[str], words: Collection[int]) -> tuple[int, list[int]]:
    """Find the image, and the other fields that are not ``words``: those after it, or else before.

    If no field is an image's name, the image comes first.
    """
    at = next((n for n, field in enumerate(fields) if is_image_name(field)), 0)
    columns = [n for n in range(len(fields)) if n != at and n not in words]
    return at, [n for n in columns if n > at] or columns


def _word_columns(fields: list[str]) -> set[int]:
    """Find the columns of words, such as a person's name. ``NaN`` and ``#N/A`` are not words."""
    at = _number_columns(fields, ())[0]
    words = {n for n, own in enumerate(fields) if own[0].isalpha() and not FAILED_WORD.match(own)}
    return words - {at} if len(words | {at}) < len(fields) else set()


def _headings(above: list[list[str]], first: Row, count: int) -> list[str]:
    """Find what a line above the data calls its ``count`` columns of numbers, if one fits them."""
    width, words = len(first.fields), _word_columns(first.fields)
    at, columns = _number_columns(first.fields, words)
    for line in () if isinstance(first.fields, WithGap) else reversed(above):
        # A column of row numbers, or that of the images, may have no heading. So may the last.
        if at or not _IMAGE_HEADING.search(line[0]):
            line = [""] * (width - len(line)) + line
        if (
            columns and columns[0] < at
        ):  # An empty first column may have one, so count from the end.
            found = [line[n - width] for n in columns]
        else:  # The first row may lack numbers that later ones have.
            found = [name for n, name in enumerate(line) if n > at and n not in words][:count]
        if found and all(name[:1].isalpha() for name in found):
            return found
    return []


def read_image_table(
    path: Path,
    names: Sequence[str],
    form: str,
    widths: Collection[int] = (),
    files: Files | None = None,
) -> tuple[np.ndarray, list[str]]:
    """Read lines of an image and numbers. Images without a line get NaN; other lines are unused.

    Args:
        path: The file. Columns that hold words on every line are passed over.
        names: The images at hand.
        form: What a line looks like, for messages.
        widths: How many numbers a line may have; shorter lines are filled with NaN. By default,
            as many as the first, and a line with only an image counts as no line.
        files: As for ``Finder``.

    Returns:
        A row for each image, and the headings of as many columns as have them.
    """
    find, table, blanks = Finder(names, files), None, not widths
    rows = iter_rows(path, find.is_named)
    above, first = split_titles(path, rows, form, find)
    words, most, gapped = _word_columns(first.fields), 0, dict[int, int]()
    for row in chain([first], rows):
        if words and len(row.fields) != len(first.fields):
            raise unreadable(path, row, form)
        if any(real_number(row.fields[n]) is not None for n in words):
            raise unreadable(path, first, form)
        at, columns = _number_columns(row.fields, words)
        numbers = [real_number(row.fields[n]) for n in columns]
        if blanks and not numbers:
            continue
        widths = widths or [len(numbers)]
        if len(numbers) not in widths or None in numbers:
            raise unreadable(path, row, form)
        most = max(most, len(numbers))
        if isinstance(row.fields, WithGap):
            gapped.setdefault(len(numbers), row.line)
        if gapped and min(gapped) < most:  # The later numbers would move up a column.
            raise InputError(f"{path}, line {gapped[min(gapped)]}: a cell is empty. Fill it.")
        values = np.array([*numbers, *[np.nan] * (max(widths) - len(numbers))])
        name, place = GUARD.sub("", row.fields[at]), f"{path}, line {row.line}"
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
    return table, _headings(above, first, table.shape[1])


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
        table, headings = read_image_table(path, names, "image … score")
        if len(missing := needed[np.isnan(table[needed, 0])]):
            raise InputError(
                f"{path} has no score for {names[missing[0]]} ({len(missing)} images have none). "
                "Add a line for each."
            )
        count, plain = table.shape[1], "outside" if len(paths) == 1 else path.stem
        numbered = [f"{path.stem}.{n + 1}" for n in range(count)] if count > 1 else [plain]
        for name, column in zip(
            headings if len(headings) == count else numbered, table.T, strict=True
        ):
            while name in found or name in taken:
                name = f"{path.stem}.{name}"
            found[name] = column
    return found


def read_scores(path: str | Path, names: Sequence[str], needed: np.ndarray) -> np.ndarray:
    """Read the last number of each image's line."""
    return [*read_score_columns([path], names, needed).values()][-1]


def _images_by_key(names: Sequence[str], people: Sequence[str]) -> dict[str, list[int] | None]:
    """Find each person's images, and each folder's; ``None`` if a word means two separate sets."""
    by_person, by_folder = defaultdict(list), defaultdict(list)
    for index, person in enumerate(people):
        by_person[person].append(index)
    for index, name in enumerate(names):
        for folder in set(clean_name(name).split("/")[:-1]):
            by_folder[folder].append(index)
    unclear = [key for key, own in by_person.items() if not {*by_folder.get(key, own)} & {*own}]
    return {**by_folder, **by_person, **dict.fromkeys(unclear)}


def _group_rows(path: Path, known: Callable[[str], bool]) -> Iterator[Row]:
    """Of more than two columns, keep the image's or the person's, and the one headed ``group``."""
    heading: list[str] = []
    for row in iter_rows(path, known):
        if not heading and "group" in (names := [field.casefold() for field in row.fields]):
            heading = names
        if len(row.fields) == len(heading) > 2:
            group = row.fields.pop(heading.index("group"))
            key = max(row.fields, key=lambda field: (known(field), is_image_name(field)))
            row = Row(row.line, [key, group])
        yield row


def read_groups(path: str | Path, names: Sequence[str], people: Sequence[str] = ()) -> np.ndarray:
    """Read the group of each image, person or folder. An image's own line beats the others."""
    path, find, form = Path(path).expanduser(), Finder(names), "image or person, group"
    images_of = _images_by_key(names, people)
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
        if indices is None:
            raise InputError(f"{place}: {key} is a person, and another's folder. Name the images.")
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
            f"people or folders. Write '{form}' on each line."
        )
    groups = [by_image.get(n, by_person.get(n, NO_GROUP)) for n in range(len(names))]
    notes = []
    if unused:
        first = f"line {unused[0].line}: {unused[0].fields} names no image or person here"
        notes.append(f"{first} ({len(unused)} lines are not used)")
    if missing := groups.count(NO_GROUP):
        notes.append(f"{names[groups.index(NO_GROUP)]} has no group ({missing} images have none)")
    if notes:
        warn(f"{path}: {'; '.join(notes)}.")
    return np.array(groups)


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # A spreadsheet would run what starts like a formula.
        return "'" + value if value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value
    if isinstance(value, float | np.floating):
        return f"{value:.7g}" if np.isfinite(value) else ""
    return value


def write_csv(
    path: str | Path, header: Sequence[str], rows: Iterable[Iterable[Any]], private: bool = False
) -> None:
    """Write a table in which text stays text. NaN and ``None`` are left empty."""
    with (
        atomic_path(path, private=private) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)
