"""The one reader for lists of images and pairs, however they were saved."""

import csv
import json
import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mmhyperface.errors import InputError
from mmhyperface.formats.images import SUFFIXES

_SUFFIX = "(?i:" + "|".join(map(re.escape, SUFFIXES)) + ")"
_MARK_AFTER_IMAGE = re.compile(_SUFFIX + r"""["']?[ ]*([\t,;|]|$|(?<= )(?=\S))""")
# With only spaces between fields, a path may still hold spaces: it ends at its suffix.
_SPACED_FIELD = re.compile(rf'"([^"]*)"|([^"\s][^"]*?{_SUFFIX})(?=\s|$)|(\S+)')


class Row(NamedTuple):
    """The fields of one line, and its number from 1."""

    line: int
    fields: list[str]


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save the list as UTF-8."
        ) from None
    numbered = enumerate((line.strip(" \ufeff\x1a") for line in re.split(r"\r\n?|\n", text)), 1)
    return [(number, line) for number, line in numbered if line.strip() and line[0] != "#"]


def _delimiter(line: str) -> str:
    """What separates the fields of a line, or ``""`` for spaces. A path may hold commas."""
    if found := _MARK_AFTER_IMAGE.search(line):
        return found[1]
    return next((mark for mark in "\t;,|" if mark in line), "")


def read_rows(path: Path) -> list[Row]:
    """Split a file into fields, leaving out blank lines, ``#`` comments and empty fields."""
    rows = []
    for number, line in _lines(path):
        if delimiter := _delimiter(line):
            try:
                fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"{path}, line {number}: {error}. Is this a list?") from None
        else:
            fields = ["".join(groups) for groups in _SPACED_FIELD.findall(line)]
        if fields := [field.strip() for field in fields if field.strip()]:
            rows.append(Row(number, fields))
    return rows


def without_heading(rows: list[Row]) -> list[Row]:
    """Drop the title and header rows: those before the first that names an image."""
    for start, row in enumerate(rows):
        if any(re.search(rf"{_SUFFIX}\b|[/\\].*\.[A-Za-z]\w*$", field) for field in row.fields):
            return rows[start:]
    return []


def whole_number(field: str) -> int | None:
    """Read ``7``, or a spreadsheet's ``7.0``; ``None`` for anything else."""
    found = re.fullmatch(r"([+-]?[0-9]{1,18})(?:[.,]0{1,2})?", field)
    return int(found[1]) if found else None


def clean_name(name: str) -> str:
    """Spell a path one way: forward slashes, no ``./``, accents composed."""
    return str(PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/"))))
