"""The one reader for lists of images and pairs, however they were saved."""

import csv
import io
import json
import math
import mmap
import posixpath
import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.files import release
from mmhyperface.io.images import SUFFIXES
from mmhyperface.progress import tracked

_SUFFIX = "(?i:" + "|".join(map(re.escape, SUFFIXES)) + ")"
_MARK_AFTER_IMAGE = re.compile(_SUFFIX + r"""["']?[ ]*([\t,;|]|$|(?<= )(?=\S))""")
# With only spaces between fields, a path may still hold spaces: it ends at its suffix.
_SPACED_FIELD = re.compile(rf'"([^"]*)"|([^"\s][^"]*?{_SUFFIX})(?=\s|$)|(\S+)')
_LEADING_NUMBER = re.compile(r'"?[0-9]+(?:\.0+)?"?([\t,;])')
_FILE_NAME = re.compile(rf"{_SUFFIX}\b|[/\\].*\.[A-Za-z]\w*$")
# A name and numbers between single spaces, as scripts write them.
_PLAIN_LINE = re.compile(r"[\w./@-]+(?: [-+.0-9eE]+)*")
_SPREADSHEET_ERROR = r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)"
_COMMENT = re.compile(f"(?!{_SPREADSHEET_ERROR})#")
_FAILED_NUMBER = re.compile(rf"\d|^(?i:nan|-?inf|n/?a|null|none|{_SPREADSHEET_ERROR})$")
_COMMAS_TO_SPACES = bytes.maketrans(b",;\t", b"   ")
_BLOCK_BYTES = 1 << 22
_LONGEST_LINE = 1 << 14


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


class TextFile:
    """A text file as UTF-8 bytes with LF line ends, mapped from the disk if it already is that.

    Attributes:
        data: The bytes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data: Any = b""
        try:
            if path.stat().st_size or path.is_dir():
                with path.open("rb") as file:
                    self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if not (encoding := json.detect_encoding(self.data[:4])).startswith("utf-8"):
                self.data = self.data[:].decode(encoding).encode()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not text, or is cut short. Save it as UTF-8.") from None
        if self.data.find(b"\n", 0, _LONGEST_LINE) < 0 <= self.data.find(b"\r", 0, _LONGEST_LINE):
            self.data = self.data[:].replace(b"\r", b"\n")

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return TextFile, (self.path,)

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield runs of whole lines, each ending in LF, with their offsets."""
        start = 0
        for _ in tracked(range(0, len(self.data), _BLOCK_BYTES), self.path.name, "block"):
            cut = start + _BLOCK_BYTES
            end = self.data.find(b"\n", cut, cut + _LONGEST_LINE + 1) + 1 or len(self.data)
            if end > cut + _LONGEST_LINE + 1:
                self.fields_at(cut)  # It refuses the line, and says where it is.
            if block := self.data[start:end]:
                yield start, block if block.endswith(b"\n") else block + b"\n"
            release(self.data)
            start = end

    def line_number(self, offset: int) -> int:
        """Count the lines up to an offset. It reads all before it, so keep it for messages."""
        starts = range(0, offset, _BLOCK_BYTES)
        return 1 + sum(self.data[s : min(s + _BLOCK_BYTES, offset)].count(b"\n") for s in starts)

    def fields_at(self, offset: int) -> list[str]:
        """Split the line that starts at an offset. A blank line or a ``#`` comment has none."""
        reach = offset + _LONGEST_LINE + 1
        end = self.data.find(b"\n", offset, reach)
        raw = self.data[offset : end if end >= 0 else reach]
        try:
            if len(raw) > _LONGEST_LINE:
                raise csv.Error(f"it is longer than {_LONGEST_LINE:,} bytes")
            if b"\0" in raw:
                raise csv.Error("it holds a zero byte, as a damaged file does")
            return _split(raw.decode().strip(" \r\ufeff\x1a"))
        except UnicodeDecodeError:
            fault = "this is not UTF-8 or UTF-16 text. Save the list as UTF-8."
        except csv.Error as error:
            fault = f"{error}. Is this a list?"
        raise InputError(f"{self.path}, line {self.line_number(offset)}: {fault}")


def line_bounds(block: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return where each line of a block starts, and where its LF is."""
    ends = np.flatnonzero(np.frombuffer(block, dtype=np.uint8) == ord("\n"))
    return np.r_[0, ends[:-1] + 1], ends


def _split(line: str) -> list[str]:
    if _COMMENT.match(line):
        return []
    if _PLAIN_LINE.fullmatch(line):
        return line.split(" ")
    # A path may hold commas, so trust what follows the image's name, if there is one.
    found = _MARK_AFTER_IMAGE.search(line)
    delimiter = found[1] if found else next((mark for mark in "\t;,|" if mark in line), "")
    if not delimiter and found and found.end() == len(line) and "\t" in line:
        delimiter = "\t"
    if not delimiter and (found := _LEADING_NUMBER.match(line)):
        delimiter = found[1]
    if delimiter:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        fields = ["".join(groups) for groups in _SPACED_FIELD.findall(line)]
    filled = [n for n, field in enumerate(fields) if field.strip()]
    kept = [fields[n].strip() for n in filled]
    return WithGap(kept) if filled and filled[-1] - filled[0] >= len(filled) else kept


def _rows_of(text: TextFile, base: int, block: bytes, first_line: int) -> Iterator[Row]:
    for number, start in enumerate(line_bounds(block)[0].tolist(), first_line):
        if fields := text.fields_at(base + start):
            yield Row(number, fields)


def iter_rows(path: Path) -> Iterator[Row]:
    """Split a file into fields, leaving out blank lines, ``#`` comments and empty fields."""
    text, line = TextFile(path), 1
    for base, block in text.blocks():
        yield from _rows_of(text, base, block, line)
        line += block.count(b"\n")


def read_rows(path: Path) -> list[Row]:
    return list(iter_rows(path))


def read_json(path: Path, remedy: str) -> Any:
    data = TextFile(path).data[:]
    try:
        return json.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}. {remedy}") from None


def image_rows(path: Path, form: str, known: Container[str] = ()) -> Iterator[Row]:
    """Yield the rows of a table whose lines each name an image, without its heading.

    ``known`` tells names that do not look like files, as those of a pack or a ``.bin``.
    """
    rows = dropwhile(lambda r: not (r.names_a_file or r.fields[0] in known), iter_rows(path))
    if (first := next(rows, None)) is None:
        raise InputError(f"{path} names no images. Write '{form}' on each line.")
    return chain([first], rows)


def unreadable(path: Path, row: Row, form: str) -> InputError:
    return InputError(f"{path}, line {row.line}: cannot read {row.fields}. Write '{form}'.")


def _plain_numbers(block: bytes, columns: int) -> np.ndarray | None:
    """Read a block at once if it holds only digits, as many numbers on every line."""
    if block.translate(None, b"0123456789 ,;\t\r\n") or not block.strip(b" ,;\t\r\n"):
        return None
    try:
        table = np.loadtxt(io.BytesIO(block.translate(_COMMAS_TO_SPACES)), np.int64, ndmin=2)
    except ValueError:
        return None
    return table if table.shape[1] == columns else None


def read_numbers(path: Path, form: str) -> np.ndarray:
    """Read a table of whole numbers, one column for each word of ``form``, without its heading."""
    text, line, columns, parts = TextFile(path), 1, len(form.split()), list[np.ndarray]()
    for base, block in text.blocks():
        if (table := _plain_numbers(block, columns)) is None:
            found: list[Any] = []
            for row in _rows_of(text, base, block, line):
                numbers = [whole_number(field) for field in row.fields]
                if len(numbers) == columns and None not in numbers:
                    found.append(numbers)
                elif found or parts or not row.is_heading(columns):
                    raise unreadable(path, row, form)
            table = np.array(found, dtype=np.int64).reshape(-1, columns)
        parts += [table] if len(table) else []
        line += block.count(b"\n")
    if not parts:
        raise InputError(f"{path} holds no numbers. Write '{form}' on each line.")
    return np.concatenate(parts)


def line_of_numbers(path: Path, index: int) -> int:
    """Find the line of a row of ``read_numbers``. It is slow, so keep it for messages."""
    text, line = TextFile(path), 1
    for _, block in text.blocks():
        for raw in block.split(b"\n")[:-1]:
            index -= bool(re.match(rb"(?:\xef\xbb\xbf|[\s\"',;|])*[-+]?[0-9]", raw))
            if index < 0:
                return line
            line += 1
    return line


def without_heading(rows: list[Row]) -> list[Row]:
    """Drop the title and header rows: those before the first that names an image."""
    return rows[next((i for i, row in enumerate(rows) if row.names_a_file), len(rows)) :]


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
    """Spell a path one way: forward slashes, no ``./``, accents composed."""
    return posixpath.normpath(unicodedata.normalize("NFC", name.replace("\\", "/")))
