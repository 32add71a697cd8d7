"""List files of ``path label`` lines, at twelve bytes of memory an image."""

import csv
import io
import os
import tempfile
import unicodedata
import warnings
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import CHECKED_ON_OPENING, UNLABELLED, ImageFiles, spread
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.io.files import write_bytes
from mmhyperface.io.images import SUFFIXES
from mmhyperface.io.limits import LONGEST_LINE
from mmhyperface.io.list_columns import Columns, list_columns
from mmhyperface.io.tables import IsName, Row, clean_name, delimiter_of, fields_of, whole_number
from mmhyperface.io.text import Block, read_blocks
from mmhyperface.progress import tracked

_MOST_DIGITS = 9
_UNREAD = -2
# The last four bytes of each suffix, as a little-endian number.
_ENDINGS = [int.from_bytes(suffix[-4:].encode(), "little") for suffix in SUFFIXES]
_PUNCTUATION = b' \t,;|"/\\\n'  # What changes when a list is saved in another way.


def _plain_labels(block: bytes, starts: np.ndarray, ends: np.ndarray, delimiter: str) -> np.ndarray:
    """Read the labels of all ``name.jpg 12`` and ``name.jpg`` lines at once; mark the others."""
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
    return np.where(plain, np.where(labelled, labels, UNLABELLED), _UNREAD)


class _Lines:
    """A list's text, in a temporary file of its own. Lines are found by their offset in it."""

    def __init__(self, path: Path, checksum: int | None = None) -> None:
        self._path, self._file = path, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts, self._first_lines, self.count, self._checksum = [0], [], 0, 0
        self.delimiter = ""
        for line, data in read_blocks(path):
            self.delimiter = self.delimiter or delimiter_of(Block(line, data))
            self._starts.append(self._starts[-1] + self._file.write(data))
            self._first_lines.append(line)
            self.count += data.count(b"\n")
            self._checksum = zlib.crc32(data, self._checksum)
        self._file.flush()
        if checksum not in (None, self._checksum):
            raise InputError(f"{path} was changed while it was in use. Restore it, or start again.")

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return _Lines, (self._path, self._checksum)  # A spawned worker reads it again.

    def _read(self, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, start)

    def blocks(self) -> Iterator[tuple[int, Block]]:
        for line, start, stop in zip(
            self._first_lines, self._starts, self._starts[1:], strict=False
        ):
            yield start, Block(line, self._read(start, stop))

    def place(self, offset: int) -> str:
        number = bisect_right(self._starts, offset) - 1
        before = self._read(self._starts[number], offset).count(b"\n")
        return f"{self._path}, line {self._first_lines[number] + before}"

    def fields_at(self, offset: int, is_name: IsName = None) -> list[str]:
        raw = self._read(offset, offset + LONGEST_LINE + 1).partition(b"\n")[0]
        return fields_of(raw, self.delimiter, lambda: self.place(offset), is_name)


class FaceList(ImageFiles):
    """A list's numbers are kept, as they name a classifier's rows; names are numbered in order."""

    def __init__(
        self, source: Path, root: Path, check: bool = True, columns: Columns = None
    ) -> None:
        self.source, self._root, self._text = source, root, _Lines(source)
        self._people: dict[str, int] = {}
        self._named = self._count = 0
        self._columns: tuple[int, int, int] | None = None
        room = self._text.count
        self._offsets, self.labels = np.empty(room, np.int64), np.empty(room, np.int32)
        for offsets, labels in self._scan(columns):
            part = slice(self._count, self._count + len(labels))
            self._offsets[part], self.labels[part], self._count = offsets, labels, part.stop
        self.labels = self.labels[: self._count]
        if not self._count:
            raise InputError(f"{source} names no images. Write one 'path label' on each line.")
        self._settle_labels()
        for index in tracked(spread(len(self), CHECKED_ON_OPENING * check), "Finding images"):
            if not self.path(index).is_file():
                raise InputError(
                    f"{self._line(self._offsets[index])}: there is no image {self.path(index)}. "
                    "Correct the line, or the folder that the paths start from. Quote a path that "
                    "holds a comma or a semicolon."
                )

    def _scan(self, columns: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for base, block in tracked(self._text.blocks(), self.source.name, "block"):
            starts, ends = block.bounds()
            labels = _plain_labels(block.data, starts, ends, self._text.delimiter)
            if not base:
                rows = (self._text.fields_at(int(start), self._exists) for start in starts)
                self._columns = list_columns(self.source, filter(None, rows), columns)
            if self._columns:
                labels[:] = _UNREAD
            first = 0 if self._count else int(np.r_[labels != _UNREAD, True].argmax())
            for row in np.flatnonzero(labels == _UNREAD):
                fields = self._fields(base + starts[row])
                if fields and (row >= first or Row(0, fields).names_a_file):
                    first = min(first, int(row))  # Titles and headers come only before the data.
                    labels[row] = self._label(fields, base + int(starts[row]))
            yield base + starts[labels != _UNREAD], labels[labels != _UNREAD]

    def _exists(self, name: str) -> bool:
        return os.path.isfile(self._root / name.replace("\\", "/"))

    def _fields(self, offset: int) -> list[str]:
        fields = self._text.fields_at(int(offset), self._exists)
        if not (self._columns and fields):
            return fields
        width, *kept = self._columns
        if len(fields) != width and Row(0, fields).names_a_file:
            raise InputError(
                f"{self._line(offset)}: cannot read {fields}, as the first line of data has "
                f"{width} fields. Fill every cell."
            )
        return [fields[n] for n in kept] if len(fields) == width else fields

    def _label(self, fields: list[str], offset: int) -> int:
        if len(fields) > 2:
            raise self._unreadable(offset)
        if len(fields) == 1:
            return UNLABELLED
        number = whole_number(fields[1])
        if number is None:
            self._named += 1
            name = unicodedata.normalize("NFC", fields[1])
            return _UNREAD - 1 - self._people.setdefault(name, len(self._people))
        if not 0 <= number < 10**_MOST_DIGITS:
            raise self._bad_label(offset)
        return number

    def _settle_labels(self) -> None:
        """Require labels of one kind, and turn names into numbers."""
        missing = self.labels == UNLABELLED
        if missing.any() and not missing.all():
            raise self._unreadable(self._offsets[np.argmax(missing == (missing.mean() <= 0.5))])
        if 0 < self._named < len(self):
            raise self._bad_label(self._offsets[np.argmax(self.labels < 0)])
        if self._named:
            self._warn_of_spellings()
            ranks = np.argsort(np.argsort(list(self._people))).astype(np.int32)
            self.labels = ranks[_UNREAD - 1 - self.labels]

    def _warn_of_spellings(self) -> None:
        first: dict[str, str] = {}
        for name in self._people:
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if (other := first.setdefault(plain, name)) != name:
                message = (
                    f"{self.source}: {other!r} and {name!r} count as two people. Are they one?"
                )
                return warnings.warn(message, InputWarning, stacklevel=1)

    def _line(self, offset: int) -> str:
        return self._text.place(int(offset))

    def _unreadable(self, offset: int) -> InputError:
        return InputError(
            f"{self._line(offset)}: cannot read {self._text.fields_at(int(offset))}. Write 'path "
            "label' on every line, or only a path on every line; quote a label that holds spaces."
        )

    def _bad_label(self, offset: int) -> InputError:
        label = self._fields(offset)[1]
        return InputError(
            f"{self._line(offset)}: the label {label!r} is out of range. Number all people from "
            "0, or name all of them."
        )

    def _listed(self, index: int) -> str:
        fields = self._fields(self._offsets[index])
        if len(fields) != 1 + (self.labels[index] != UNLABELLED):
            raise self._unreadable(self._offsets[index])
        return fields[0].replace("\\", "/")

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        return clean_name(self._listed(index))

    def person(self, index: int) -> str | None:
        return self._fields(self._offsets[index])[1] if self._named else super().person(index)

    def path(self, index: int) -> Path:
        name = self._listed(index)
        if not name.isascii():
            spellings = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
            name = next((s for s in spellings if os.path.isfile(self._root / s)), name)
        return self._root / name

    def index_bytes(self) -> Iterator[Any]:
        for _, block in self._text.blocks():
            yield block.data.translate(None, _PUNCTUATION)

    def place(self, index: int) -> str:
        return f"{self.path(index)} ({self._line(self._offsets[index])})"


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
