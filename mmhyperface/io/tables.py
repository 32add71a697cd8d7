"""The one reader of tables: which lines are data, and what their fields are.

A table has one delimiter, which ``delimiter_of`` chooses from its first lines.
"""

import csv
import io
import math
import posixpath
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.images import SUFFIXES, is_image_name
from mmhyperface.io.limits import LONGEST_LINE
from mmhyperface.io.text import Block, read_blocks, too_long

ANY_DELIMITER = re.compile(r"[\s;,|]+")
_SAMPLED_LINES = 1000
_SUFFIX = "(?i:" + "|".join(map(re.escape, SUFFIXES)) + ")"
_AFTER_IMAGE = re.compile(rf'{_SUFFIX}"? *([\t;,| ])')
_FILE_NAME = re.compile(rf"{_SUFFIX}\b|[/\\].*\.[A-Za-z]\w*$")
# With only spaces between fields, a path may still hold spaces: it ends at its suffix.
_SPACED_FIELD = re.compile(rf'"([^"]*)"|([^"\s][^"]*?{_SUFFIX})(?=\s|$)|(\S+)')
# A name and then numbers, for which ``str.split`` does the same much faster.
_PLAIN_LINE = re.compile(r"[\w./@-]+(?: [-+.0-9eE]+)*")
_SPREADSHEET_ERROR = r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)"
_COMMENT = re.compile(f"(?!{_SPREADSHEET_ERROR})#")
FAILED_WORD = re.compile(rf"^(?i:nan|-?inf|n/?a|null|none|{_SPREADSHEET_ERROR})$")
# What spreadsheets and data frames leave of an empty cell, or of a long number. Many may share it.
NO_NAME = re.compile(
    r"NaN|nan|NA|[Nn]/[Aa]|NULL|null|None|#[A-Z/0]+[!?]|#N/A|[-?]+|-\d+|[\d.,]+[eE]\+\d+"
)
_FAILED_NUMBER = re.compile(rf"\d|{FAILED_WORD.pattern}")
_STARTS_WITH_A_NUMBER = re.compile(rb"(?:\xef\xbb\xbf|[\s\"',;|])*[-+]?[0-9]")
# Python hands on the bytes of a name that is not UTF-8 as surrogates, which nothing can write.
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}
IsName = Callable[[str], bool] | None
"""Tells an image or a person whose name starts with ``#`` from a comment."""


class Row(NamedTuple):
    """The fields of one line, and its number from 1."""

    line: int
    fields: list[str]

    @property
    def names_a_file(self) -> bool:
        """Tells data from a title or a header."""
        return any(_FILE_NAME.search(field) for field in self.fields)

    def is_heading(self, numbers: int) -> bool:
        """Tell a title from a line that should start with this many whole numbers.

        A line whose first number is spoilt, as ``NaN`` or ``about 100``, counts as data, so that it
        is refused and not skipped.
        """
        first, *rest = self.fields[:numbers]
        if whole_number(ANY_DELIMITER.split(first)[0]) is not None:
            return False
        sound = sum(whole_number(field) is not None for field in rest)
        return sound < numbers - 1 or not _FAILED_NUMBER.search(first)


class WithGap(list[str]):
    """Fields between which one was empty, and is left out."""


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter != " ":
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    if _PLAIN_LINE.fullmatch(line):
        return line.split()
    return ["".join(groups) for groups in _SPACED_FIELD.findall(line)]


def delimiter_of(start: Block) -> str:
    """Choose a table's delimiter. A space stands for any run of spaces and tabs.

    It is the mark that most often follows an image's name. If nothing does, it is the one that
    splits most lines, with ties going to tab, semicolon, comma and bar in turn. ``csv.Sniffer``
    cannot serve: it takes a comma in a path, or a decimal one, for the delimiter.
    """
    text = start.data.decode(errors="replace").replace("\0", "")  # ``fields_of`` reports both.
    lines = [line[:LONGEST_LINE].strip() for line in text.split("\n")[:_SAMPLED_LINES]]
    lines = [line for line in lines if line and not _COMMENT.match(line)] or lines
    if marks := Counter(found[1] for line in lines if (found := _AFTER_IMAGE.search(line))):
        return marks.most_common(1)[0][0]
    if sample := [line for line in lines if _FILE_NAME.search(line)]:
        needed = len(sample)  # A mark that only some lines have is part of their paths.
    else:
        sample = lines[len(lines) // 2 :]  # Titles come first.
        needed = (len(sample) + 1) // 2
    splits = {mark: sum(len(_split(line, mark)) > 1 for line in sample) for mark in "\t;,|"}
    best = max(splits, key=splits.__getitem__)
    return best if splits[best] >= needed else " "


def other_delimiter(place: str) -> InputError:
    return InputError(f"{place}: its delimiter is not that of the other lines. Use one throughout.")


def fields_of(
    raw: bytes, delimiter: str, place: Callable[[], str], is_name: IsName = None, gaps: bool = False
) -> list[str]:
    """Split one line; empty fields stay only with ``gaps``. A blank line or a comment has none."""
    if len(raw) > LONGEST_LINE:
        raise too_long(place())
    if b"\0" in raw:
        raise InputError(
            f"{place()}: it holds a zero byte, as a damaged file does. Is this a list?"
        )
    try:
        line = raw.decode().strip(" \ufeff\x1a")
    except UnicodeDecodeError:
        fault = "this is not UTF-8 or UTF-16 text. Save the list as UTF-8."
        raise InputError(f"{place()}: {fault}") from None
    cells = list(map(str.strip, _split(line, delimiter)))
    fields = list(filter(None, cells))
    if not fields or (_COMMENT.match(line) and not (is_name and is_name(fields[0]))):
        return []
    if len(fields) == 1 and not is_image_name(fields[0]) and _AFTER_IMAGE.search(fields[0]):
        raise other_delimiter(place())
    if gaps:
        return cells
    first = cells.index(fields[0])
    return WithGap(fields) if "" in cells[first : first + len(fields)] else fields


def rows_of(
    path: Path,
    blocks: Iterable[Block],
    delimiter: str = "",
    is_name: IsName = None,
    gaps: bool = False,
) -> Iterator[Row]:
    """Split lines into fields. Unless it is given, the first block decides the delimiter."""
    for block in blocks:
        delimiter = delimiter or delimiter_of(block)
        for line, raw in enumerate(block.data.split(b"\n")[:-1], block.line):
            place = partial("{}, line {}".format, path, line)
            if fields := fields_of(raw, delimiter, place, is_name, gaps):
                yield Row(line, fields)


def iter_rows(path: Path, is_name: IsName = None) -> Iterator[Row]:
    """Split a file into fields, leaving out blank lines, ``#`` comments and empty fields."""
    return rows_of(path, read_blocks(path), is_name=is_name)


def read_rows(path: Path, is_name: IsName = None) -> list[Row]:
    return list(iter_rows(path, is_name))


def split_titles(
    path: Path, rows: Iterator[Row], form: str, known: Container[str] = ()
) -> tuple[list[list[str]], Row]:
    """Read on to the first row that names an image. Return the last lines above it, and that row.

    ``known`` tells names that do not look like files, as those of a pack or a ``.bin``.
    """
    above: deque[list[str]] = deque(maxlen=_SAMPLED_LINES)
    for row in rows:
        if row.names_a_file or row.fields[0] in known:
            return list(above), row
        above.append(row.fields)
    raise InputError(
        f"{path} names no images. Write '{form}' on each line. A list of a pack's records needs "
        "that pack as its --data-root."
    )


def image_rows(path: Path, form: str, known: Container[str] = ()) -> Iterator[Row]:
    """Yield the rows of a table whose lines each name an image, without its titles."""
    rows = iter_rows(path)
    return chain([split_titles(path, rows, form, known)[1]], rows)


def unreadable(path: Path, row: Row, form: str) -> InputError:
    return InputError(f"{path}, line {row.line}: cannot read {row.fields}. Write '{form}'.")


def _plain_numbers(block: Block, delimiter: str, columns: int) -> np.ndarray | None:
    """Read a block at once if it holds only digits, as many numbers on every line."""
    data = block.data.replace(delimiter.encode(), b" ")
    if data.translate(None, b"0123456789 \t\n") or data.isspace():
        return None
    try:
        table = np.loadtxt(io.BytesIO(data), np.int64, ndmin=2)
    except ValueError:
        return None
    return table if table.shape[1] == columns else None


def read_numbers(path: Path, form: str) -> np.ndarray:
    """Read a table of whole numbers, one column for each word of ``form``, without its heading."""
    columns, parts, delimiter = len(form.split()), list[np.ndarray](), ""
    for block in read_blocks(path):
        delimiter = delimiter or delimiter_of(block)
        if (table := _plain_numbers(block, delimiter, columns)) is None:
            found: list[Any] = []
            for row in rows_of(path, [block], delimiter):
                numbers = [whole_number(field) for field in row.fields]
                if len(numbers) == columns and None not in numbers:
                    found.append(numbers)
                elif found or parts or not row.is_heading(columns):
                    raise unreadable(path, row, form)
            table = np.array(found, dtype=np.int64).reshape(-1, columns)
        parts += [table] if len(table) else []
    if not parts:
        raise InputError(f"{path} holds no numbers. Write '{form}' on each line.")
    return np.concatenate(parts)


def line_of_numbers(path: Path, index: int) -> int:
    """Find the line of a row of ``read_numbers``. It is slow, so keep it for messages."""
    lines = (raw for block in read_blocks(path) for raw in block.data.split(b"\n")[:-1])
    data = (line for line, raw in enumerate(lines, 1) if _STARTS_WITH_A_NUMBER.match(raw))
    return next(islice(data, index, None))


def whole_number(field: str) -> int | None:
    """Read ``7``, a spreadsheet's ``7.0`` or NumPy's ``7.000e+00``; ``None`` for anything else."""
    if len(field) < 19 and field.isascii() and field.isdecimal():
        return int(field)
    if re.fullmatch(r"[0-9](\.[0-9]+)?[eE]\+0[0-9]", field) and float(field).is_integer():
        return int(float(field))
    found = re.fullmatch(r"([+-]?[0-9]{1,18})(?:[.,]0+)?", field)
    return int(found[1]) if found and not re.search(r"[.,]000$", field) else None


def as_typed_label(label: str) -> str:
    """Only a spreadsheet's or NumPy's spelling of a number, such as ``7.0``, is undone."""
    number = whole_number(label) if "." in label or "," in label else None
    return unicodedata.normalize("NFC", label) if number is None else str(number)


def real_number(field: str) -> float | None:
    """Read ``0.5`` or ``0,5``; ``None`` for anything else, and for NaN and infinity."""
    try:
        value = float(field.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def as_text(name: str) -> str:
    """Spell a file's name one way: accents composed, and all of it text."""
    return unicodedata.normalize("NFC", name if name.isascii() else name.translate(_STRAY_BYTES))


def clean_name(name: str) -> str:
    """Spell a path one way: as text, with forward slashes and no ``./``."""
    return posixpath.normpath(as_text(name.replace("\\", "/")))
