"""List files of ``path label`` lines, at twelve bytes of memory an image."""

import csv
import io
import os
import tempfile
import unicodedata
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import CHECKED_ON_OPENING, UNLABELLED, ImageFiles, spread
from mmhyperface.errors import InputError
from mmhyperface.io.files import write_bytes
from mmhyperface.io.images import SUFFIXES
from mmhyperface.io.limits import LONGEST_LINE
from mmhyperface.io.list_columns import Columns, list_columns
from mmhyperface.io.tables import (
    NO_NAME,
    as_typed_label,
    clean_name,
    delimiter_of,
    fields_of,
    rows_of,
    split_titles,
    whole_number,
)
from mmhyperface.io.text import Block, read_blocks
from mmhyperface.progress import tracked

_MOST_DIGITS = 9
_UNREAD = -2  # While a list is read, people with names get the numbers below this.
# The last four bytes of each suffix, as a little-endian number.
_ENDINGS = [int.from_bytes(suffix[-4:].encode(), "little") for suffix in SUFFIXES]
_PUNCTUATION = b' \t,;|"/\\\n'  # What changes when a list is saved in another way.


def _plain_labels(
    block: bytes, starts: np.ndarray, ends: np.ndarray, delimiter: str
) -> tuple[np.ndarray, np.ndarray]:
    """Read the labels of all ``name.jpg 12`` and ``name.jpg`` lines at once; mark the others.

    Also return the width of each label that starts with a needless zero, and 0 for the others.
    """
    data = np.frombuffer(block, dtype=np.uint8)
    last = ends - 1
    labels, digits = np.zeros(len(ends), dtype=np.int32), np.zeros(len(ends), dtype=np.int8)
    for place in range(_MOST_DIGITS):
        value = data.take(last - place, mode="wrap") - np.uint8(ord("0"))
        running = (value < 10) & (digits == place)
        if not running.any():
            break
        labels += (value * running).astype(np.int32) * 10**place
        digits += running
    labelled = digits > 0
    name_end = last - digits - labelled
    delimited = data.take(name_end + 1, mode="wrap") == ord(delimiter)
    plain = (name_end - starts > 3) & (~labelled | delimited)
    if len(data) > 3:
        words = np.ndarray(len(data) - 3, dtype="<u4", buffer=block, strides=(1,))
        # Setting bit 5 lowers a letter's case and leaves the dot as it is.
        plain &= np.isin(words[(name_end - 3).clip(0)] | 0x20202020, _ENDINGS, kind="sort")
    first = data[starts]
    plain &= (first != ord("#")) & (first != ord(" ")) & (first != 0xEF)  # A comment may follow.
    padded = (digits > 1) & (data[ends - digits] == ord("0"))
    return np.where(plain, np.where(labelled, labels, UNLABELLED), _UNREAD), digits * padded


def _spelt_twice(labels: np.ndarray, padding: np.ndarray) -> bool:
    """Tell whether a number is written in two widths, as 0123 and 00123 are."""
    if not padding.any():
        return False
    spellings = np.sort(labels.astype(np.int64) << 8 | padding)
    return bool(((np.diff(spellings) > 0) & (np.diff(spellings >> 8) == 0)).any())


class _Lines:
    """A list's text, in a temporary file of its own. Lines are found by their offset in it."""

    def __init__(self, path: Path, checksum: int | None = None) -> None:
        self._path, self._file = path, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.starts, self._first_lines, self.count, self._checksum = [0], [], 0, 0
        self.delimiter = ""
        for block in read_blocks(path):
            self.delimiter = self.delimiter or delimiter_of(block)
            self.starts.append(self.starts[-1] + self._file.write(block.data))
            self._first_lines.append(block.line)
            self.count += block.data.count(b"\n")
            self._checksum = zlib.crc32(block.data, self._checksum)
        self._file.flush()
        if checksum not in (None, self._checksum):
            raise InputError(f"{path} was changed while it was in use. Restore it, or start again.")

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return _Lines, (self._path, self._checksum)  # A spawned worker reads it again.

    def _read(self, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, start)

    def blocks(self) -> Iterator[Block]:
        return map(Block, self._first_lines, map(self._read, self.starts, self.starts[1:]))

    def place(self, offset: int) -> str:
        number = bisect_right(self.starts, offset) - 1
        before = self._read(self.starts[number], offset).count(b"\n")
        return f"{self._path}, line {self._first_lines[number] + before}"

    def line_at(self, offset: int) -> bytes:
        return self._read(offset, offset + LONGEST_LINE + 1).partition(b"\n")[0]


class FaceList(ImageFiles):
    """A list's numbers are kept, as they name a classifier's rows; names are numbered in order.

    Numbers count as names if one is too long for a row, or if two differ only in leading zeros.
    ``known`` tells images whose names do not look like files.
    """

    def __init__(
        self,
        source: Path,
        root: Path,
        check: bool = True,
        columns: Columns = None,
        known: Container[str] = (),
    ) -> None:
        self.source, self._root, self._text = source, root, _Lines(source)
        self._people: dict[str, int] = {}
        rows = rows_of(source, self._text.blocks(), self._text.delimiter, self._exists, gaps=True)
        above, first = split_titles(source, rows, "path label", known)
        self._columns = list_columns(source, above[-1] if above else [], first, rows, columns)
        self._width = len(first.fields)
        self._offsets, self.labels, padding = self._scan(first.line)
        self._settle_labels(padding, columns is not None)
        for index in tracked(spread(len(self), CHECKED_ON_OPENING * check), "Finding images"):
            if not self.path(index).is_file():
                raise InputError(
                    f"{self._line(index)}: there is no image {self.path(index)}. "
                    "Correct the line, or the folder that the paths start from. Quote a path that "
                    "holds a comma or a semicolon."
                )

    def _scan(self, first_line: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the offset, the label and any padded width of each line of data."""
        text, count = self._text, 0
        offsets, labels, padding = (np.empty(text.count, kind) for kind in ("i8", "i4", "i1"))
        blocks = tracked(text.blocks(), self.source.name, "block")
        for block, base in zip(blocks, text.starts, strict=False):
            starts, ends = block.bounds()
            found, widths = _plain_labels(block.data, starts, ends, text.delimiter)
            if self._columns:
                found[:] = _UNREAD
            for row in np.flatnonzero(found == _UNREAD).tolist():
                if block.line + row >= first_line:
                    found[row], widths[row] = self._label(base + int(starts[row]))
            kept = found != _UNREAD
            part = slice(count, count := count + int(kept.sum()))
            offsets[part], labels[part] = base + starts[kept], found[kept]
            padding[part] = widths[kept]
        return offsets[:count], labels[:count], padding[:count]

    def _exists(self, name: str) -> bool:
        return os.path.isfile(self._root / name.replace("\\", "/"))

    def _fields(self, offset: int) -> list[str]:
        """Return a line's image and label, or all its fields if the list has no other columns."""
        place = partial(self._text.place, offset)
        line, columns = self._text.line_at(offset), self._columns
        cells = fields_of(line, self._text.delimiter, place, self._exists, bool(columns))
        if not (columns and cells):
            return cells
        if len(cells) != self._width or not (cells[columns[0]] and cells[columns[1]]):
            raise InputError(
                f"{place()}: cannot read {cells}. Give it {self._width} cells, as the first line "
                f"of data has, with the image in column {columns[0] + 1} and the person in "
                f"{columns[1] + 1}."
            )
        return [cells[n] for n in columns]

    def _label(self, offset: int) -> tuple[int, int]:
        if len(fields := self._fields(offset)) > 2:
            raise self._unreadable(offset)
        if len(fields) < 2:
            return UNLABELLED if fields else _UNREAD, 0
        number = whole_number(typed := fields[1])
        if number is None or not 0 <= number < 10**_MOST_DIGITS:
            return self._code(typed, offset), 0
        return number, len(typed) if typed.isdecimal() and typed != str(number) else 0

    def _code(self, typed: str, offset: int) -> int:
        """Give a name the number that stands for it while the list is read."""
        if (name := as_typed_label(typed)) not in self._people and NO_NAME.fullmatch(name):
            raise InputError(
                f"{self._text.place(offset)}: the label {name!r} names nobody. Write the person's "
                "name, or their whole number of 0 or more; or remove the line."
            )
        return _UNREAD - 1 - self._people.setdefault(name, len(self._people))

    def _settle_labels(self, padding: np.ndarray, as_typed: bool) -> None:
        """Turn names into numbers. Unless ``as_typed``, stop at what looks like a typing error."""
        missing = self.labels == UNLABELLED
        if missing.any() and not missing.all():  # Report a line of the rarer kind.
            raise self._unreadable(self._offsets[np.argmax(missing == (missing.mean() <= 0.5))])
        if not (self._people or _spelt_twice(self.labels, padding)):
            return
        numbered = np.flatnonzero(self.labels >= 0)
        word = next((name for name in self._people if not name.isdecimal()), None)
        if word and len(numbered) and not as_typed:
            raise InputError(
                f"{self._line(int(np.argmax(self.labels == _UNREAD - 1 - self._people[word])))}: "
                f"the label {word!r} is a name, and others are numbers. Correct it, or give "
                "--columns to take all of them as names."
            )
        for index, offset in zip(numbered, self._offsets[numbered].tolist(), strict=True):
            self.labels[index] = self._code(self._fields(offset)[1], offset)
        ranks = np.argsort(np.argsort(list(self._people))).astype(np.int32)
        self.labels = ranks[_UNREAD - 1 - self.labels]
        spellings: dict[str, str] = {}
        for name in self._people:
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if (other := spellings.setdefault(plain, name)) != name and not as_typed:
                raise InputError(
                    f"{self.source} has both {other!r} and {name!r}. Spell one person one way, or "
                    "give --columns to take them as two."
                )

    def _unreadable(self, offset: int) -> InputError:
        return InputError(
            f"{self._text.place(offset)}: cannot read {self._fields(offset)}. Write 'path label' "
            "on every line, or only a path on every line; quote a label that holds spaces."
        )

    def _line(self, index: int) -> str:
        return self._text.place(self._offsets[index])

    def _listed(self, index: int) -> str:
        fields = self._fields(self._offsets[index])
        if len(fields) != 1 + (self.labels[index] != UNLABELLED):
            raise self._unreadable(self._offsets[index])
        return fields[0].replace("\\", "/")

    def name(self, index: int) -> str:
        return clean_name(self._listed(index))

    def person(self, index: int) -> str | None:
        fields = self._fields(self._offsets[index])
        return as_typed_label(fields[1]) if len(fields) > 1 else None

    def path(self, index: int) -> Path:
        name = self._listed(index)
        if not name.isascii():
            spellings = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
            name = next((s for s in spellings if os.path.isfile(self._root / s)), name)
        return self._root / name

    def index_bytes(self) -> Iterator[Any]:
        for block in self._text.blocks():
            yield block.data.translate(None, _PUNCTUATION)

    def place(self, index: int) -> str:
        return f"{self.path(index)} ({self._line(index)})"


def write_list(path: Path, faces: ImageFiles, indices: np.ndarray) -> None:
    """List some images, numbering their people from 0. Those below the list move with it."""
    folder, text = path.parent.absolute(), io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    labels = np.unique(faces.labels[indices], return_inverse=True)[1]
    for index, label in zip(indices, labels.tolist(), strict=True):
        image = faces.path(index).absolute()
        below = image.is_relative_to(folder)
        writer.writerow([(image.relative_to(folder) if below else image).as_posix(), label])
    write_bytes(path, text.getvalue().encode())
