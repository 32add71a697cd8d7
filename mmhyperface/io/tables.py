"""The one reader of tables: which lines are data, and what their fields are."""

import csv
import io
import math
import posixpath
import re
import unicodedata
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.images import SUFFIXES
from mmhyperface.io.limits import LONGEST_LINE
from mmhyperface.io.text import Block, read_blocks, too_long

_SUFFIX = "(?i:" + "|".join(map(re.escape, SUFFIXES)) + ")"
_MARK_AFTER_IMAGE = re.compile(_SUFFIX + r"""["']?[ ]*([\t,;|]|$|(?<= )(?=\S))""")
# With only spaces between fields, a path may still hold spaces: it ends at its suffix.
_SPACED_FIELD = re.compile(rf'"([^"]*)"|([^"\s][^"]*?{_SUFFIX})(?=\s|$)|(\S+)')
_LEADING_NUMBER = re.compile(r'^"?[0-9]+(?:\.0+)?"?([\t,;])')
_FILE_NAME = re.compile(rf"{_SUFFIX}\b|[/\\].*\.[A-Za-z]\w*$")
# A name and numbers between single spaces, as scripts write them.
_PLAIN_LINE = re.compile(r"[\w./@-]+(?: [-+.0-9eE]+)*")
_SPREADSHEET_ERROR = r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)"
_COMMENT = re.compile(f"(?!{_SPREADSHEET_ERROR})#")
FAILED_WORD = re.compile(rf"^(?i:nan|-?inf|n/?a|null|none|{_SPREADSHEET_ERROR})$")
_FAILED_NUMBER = re.compile(rf"\d|{FAILED_WORD.pattern}")
_STARTS_WITH_A_NUMBER = re.compile(rb"(?:\xef\xbb\xbf|[\s\"',;|])*[-+]?[0-9]")
_COMMAS_TO_SPACES = bytes.maketrans(b",;\t", b"   ")
# Python hands on the bytes of a name that is not UTF-8 as surrogates, which nothing can write.
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}
Exists = Callable[[str], bool] | None


class Row(NamedTuple):
    """The fields of one line, and its number from 1."""

    line: int
    fields: list[str]

    @property
    def names_a_file(self) -> bool:
        """Tells data from a title or a header."""
        return any(_FILE_NAME.search(field) for field in self.fields)

    def is_heading(self, numbers: int) -> bool:
        """Tell a title from data that should start with this many whole numbers, even bad data."""
        first, *rest = self.fields[:numbers]
        if whole_number(first) is not None:
            return False
        sound = sum(whole_number(field) is not None for field in rest)
        return sound < numbers - 1 or not _FAILED_NUMBER.search(first)


class WithGap(list[str]):
    """Fields between which one was empty, and is left out."""


def _separator(line: str) -> str:
    """The mark that follows the image's name, or in a line without one, the surest mark.

    ``csv.Sniffer`` cannot serve: it takes a comma in a path, or a decimal one, for the separator.
    """
    if not (found := _MARK_AFTER_IMAGE.search(line)):
        return next((mark for mark in "\t;,|" if mark in line), "")
    if found.end() == len(line) and not found[1] and "\t" in line:
        return "\t"
    return found[1] or "".join(_LEADING_NUMBER.findall(line))


def _mark_before_image(line: str, exists: Exists) -> str:
    """Only the images can tell ``Ada,a.jpg`` from a file of that name."""
    for mark in (mark for mark in ",;|" if mark in line):
        last = next(csv.reader([line], delimiter=mark, skipinitialspace=True))[-1]
        if exists and exists(last.strip()) and not exists(line.strip('"')):
            return mark
    return ""


def _split(line: str, exists: Exists) -> list[str]:
    if _PLAIN_LINE.fullmatch(line):
        return line.split(" ")
    if separator := _separator(line) or _mark_before_image(line, exists):
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        fields = ["".join(groups) for groups in _SPACED_FIELD.findall(line)]
    filled = [n for n, field in enumerate(fields) if field.strip()]
    kept = [fields[n].strip() for n in filled]
    return WithGap(kept) if filled and filled[-1] - filled[0] >= len(filled) else kept


def fields_of(raw: bytes, place: Callable[[], str], exists: Exists = None) -> list[str]:
    """Split one line. A blank line or a ``#`` comment has no fields.

    A line whose first field ``exists``, with its ``#``, is no comment.
    """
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
    fields = _split(line, exists)
    return [] if _COMMENT.match(line) and not (exists and exists(fields[0])) else fields


def rows_of(path: Path, block: Block, exists: Exists = None) -> Iterator[Row]:
    for line, raw in enumerate(block.data.split(b"\n")[:-1], block.line):
        if fields := fields_of(raw, partial("{}, line {}".format, path, line), exists):
            yield Row(line, fields)


def iter_rows(path: Path, exists: Exists = None) -> Iterator[Row]:
    """Split a file into fields, leaving out blank lines, ``#`` comments and empty fields."""
    return (row for block in read_blocks(path) for row in rows_of(path, block, exists))


def read_rows(path: Path, exists: Exists = None) -> list[Row]:
    return list(iter_rows(path, exists))


def image_rows(
    path: Path, form: str, known: Container[str] = (), exists: Exists = None
) -> Iterator[Row]:
    """Yield the rows of a table whose lines each name an image, without its heading.

    ``known`` tells names that do not look like files, as those of a pack or a ``.bin``.
    """
    rows = dropwhile(
        lambda r: not (r.names_a_file or r.fields[0] in known), iter_rows(path, exists)
    )
    if (first := next(rows, None)) is None:
        raise InputError(f"{path} names no images. Write '{form}' on each line.")
    return chain([first], rows)


def unreadable(path: Path, row: Row, form: str) -> InputError:
    return InputError(f"{path}, line {row.line}: cannot read {row.fields}. Write '{form}'.")


def _plain_numbers(block: bytes, columns: int) -> np.ndarray | None:
    """Read a block at once if it holds only digits, as many numbers on every line."""
    if block.translate(None, b"0123456789 ,;\t\n") or not block.strip(b" ,;\t\n"):
        return None
    try:
        table = np.loadtxt(io.BytesIO(block.translate(_COMMAS_TO_SPACES)), np.int64, ndmin=2)
    except ValueError:
        return None
    return table if table.shape[1] == columns else None


def read_numbers(path: Path, form: str) -> np.ndarray:
    """Read a table of whole numbers, one column for each word of ``form``, without its heading."""
    columns, parts = len(form.split()), list[np.ndarray]()
    for block in read_blocks(path):
        if (table := _plain_numbers(block.data, columns)) is None:
            found: list[Any] = []
            for row in rows_of(path, block):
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
    if re.fullmatch(r"[0-9](\.[0-9]+)?[eE]\+0[0-9]", field) and float(field).is_integer():
        return int(float(field))
    found = re.fullmatch(r"([+-]?[0-9]{1,18})(?:[.,]0+)?", field)
    return int(found[1]) if found and not re.search(r"[.,]000$", field) else None


def real_number(field: str) -> float | None:
    """Read ``0.5`` or ``0,5``; ``None`` for anything else, and for NaN and infinity."""
    try:
        value = float(field.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def clean_name(name: str) -> str:
    """Spell a path one way: forward slashes, no ``./``, accents composed, and all of it text."""
    text = name.replace("\\", "/")
    text = text if text.isascii() else text.translate(_STRAY_BYTES)
    return posixpath.normpath(unicodedata.normalize("NFC", text))
