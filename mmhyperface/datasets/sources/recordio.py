"""MXNet's indexed RecordIO, read and written without MXNet.

A chunk is a magic number, a word of kind (3 bits) and length (29 bits), and data padded to
four bytes. A record that holds the magic number at an aligned place is split there, and the
number left out. A record is a 24-byte header, ``flag`` float32 labels, and the payload.
"""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mmhyperface.datasets.sources.face_set import spread
from mmhyperface.errors import InputError
from mmhyperface.io.files import OpenFile
from mmhyperface.io.limits import MOST_BYTES
from mmhyperface.io.tables import rows_of, whole_number
from mmhyperface.io.text import Block, read_blocks

MAGIC = 0xCED7230A
_MAGIC_BYTES = struct.pack("<I", MAGIC)
_CHUNK, _HEADER = struct.Struct("<II"), struct.Struct("<IfQQ")
_START = struct.Struct("<IIIf16xf")  # A chunk's header, a record's, and one label of an array.
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
_OFFSETS_CHECKED = 256
_READ_AHEAD = 12 << 10


class Record(NamedTuple):
    labels: tuple[float, ...]
    payload: bytes


def _parse_index_block(path: Path, block: Block) -> np.ndarray:
    if not block.data.translate(None, b"0123456789 \t\n"):
        numbers = np.fromstring(block.data, dtype=np.int64, sep=" ")  # type: ignore[call-overload]
        if len(numbers) == 2 * block.data.count(b"\n"):
            return numbers.reshape(-1, 2)
    rows = []
    for line, fields in rows_of(path, [block], " "):
        row = [whole_number(field) for field in fields]
        if len(row) != 2 or any(number is None or number < 0 for number in row):
            raise InputError(
                f"{path}, line {line}: this is not a key and a byte offset. Copy the index again."
            )
        rows += row
    return np.array(rows, dtype=np.int64).reshape(-1, 2)


def read_index(path: Path) -> tuple[Sequence[int], np.ndarray]:
    """Return the keys in rising order, as a ``range`` if they have no gaps, and their offsets."""
    room = sum(block.data.count(b"\n") for block in read_blocks(path))
    keys, offsets, count = np.empty(room, np.int64), np.empty(room, np.int64), 0
    for block in read_blocks(path):
        rows = _parse_index_block(path, block)
        keys[count : count + len(rows)], offsets[count : count + len(rows)] = rows.T
        count += len(rows)
    if not count:
        raise InputError(f"{path} is empty. Copy the index again.")
    keys, offsets = keys[:count], offsets[:count]
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        keys.sort(kind="stable")
        # Into the order's own memory, a block at a time, to keep the peak at three arrays.
        for part in np.array_split(order, 64):
            part[:] = offsets[part]
        offsets = order
    if (repeated := keys[1:][keys[1:] == keys[:-1]]).size:
        raise InputError(f"{path} has the key {repeated[0]} twice. Copy the index again.")
    gapless = keys[-1] - keys[0] == count - 1
    return (range(keys[0], keys[-1] + 1) if gapless else keys), offsets  # type: ignore[return-value]


class RecordFile:
    """A ``.rec`` with its ``.idx``."""

    def __init__(self, path: Path) -> None:
        self.path, self.index_path = path, path.with_suffix(".idx")
        if not self.index_path.is_file():
            raise InputError(f"{path} has no index. Put its {self.index_path.name} beside it.")
        self._file = OpenFile(path)
        self.keys, self.offsets = read_index(self.index_path)
        for position in (*spread(len(self.offsets), _OFFSETS_CHECKED), int(self.offsets.argmax())):
            self.read(position)

    def place(self, position: int) -> str:
        return f"{self.path}, key {self.keys[position]} at offset {self.offsets[position]}"

    def _bytes(self, position: int, offset: int, count: int) -> bytes:
        size = self._file.size
        data = os.pread(self._file.descriptor, count, offset) if offset + count <= size else b""
        if len(data) < count:
            raise InputError(
                f"{self.place(position)}: the record runs past the file's {size} bytes. The pack "
                f"is truncated, or {self.index_path.name} belongs to another. Copy both again."
            )
        return data

    def first_label(self, position: int) -> float:
        """Read a record's class, if possible without its image."""
        start = os.pread(self._file.descriptor, _START.size, self.offsets.item(position))
        if len(start) == _START.size:
            magic, word, flag, label, first = _START.unpack(start)
            if magic == MAGIC and _START.size <= word < 1 << _LENGTH_BITS:
                return first if flag else label
        return self.read(position).labels[0]

    def payload(self, position: int) -> bytes:
        """Read what follows a record's labels; a usual crop in one call."""
        start = os.pread(self._file.descriptor, _READ_AHEAD, self.offsets.item(position))
        if len(start) >= _START.size:
            magic, word, flag, _, _ = _START.unpack_from(start)
            begin, end = _CHUNK.size + _HEADER.size + 4 * flag, _CHUNK.size + word
            if magic == MAGIC and begin <= end <= len(start):  # So it is whole, and all here.
                return start[begin:end]
        return self.read(position).payload

    def read(self, position: int) -> Record:
        """Read the record of the ``position``-th key."""
        offset, parts = int(self.offsets[position]), list[bytes]()
        while True:
            magic, word = _CHUNK.unpack(self._bytes(position, offset, _CHUNK.size))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if magic != MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise InputError(
                    f"{self.place(position)}: no record starts at offset {offset}. "
                    f"{self.index_path.name} belongs to another pack, or this one is damaged. "
                    "Copy both again."
                )
            if offset + length - self.offsets.item(position) > MOST_BYTES:
                raise InputError(
                    f"{self.place(position)}: the record is longer than {MOST_BYTES:,} bytes, the "
                    "limit. If the pack is not damaged, shrink that image and pack it again."
                )
            parts.append(self._bytes(position, offset + _CHUNK.size, length))
            if kind in (_WHOLE, _LAST):
                break
            offset += _CHUNK.size + length + -length % 4
        data = _MAGIC_BYTES.join(parts)
        try:
            flag, label, _, _ = _HEADER.unpack_from(data)
            labels = struct.unpack_from(f"<{flag}f", data, _HEADER.size) if flag else (label,)
        except struct.error:
            raise InputError(
                f"{self.place(position)}: the record has no image header. Is this a pack of faces?"
            ) from None
        return Record(labels, data[_HEADER.size + 4 * flag :])


def write_record(file: BinaryIO, key: int, labels: Sequence[float], payload: bytes = b"") -> None:
    """Append one record, split as MXNet splits it."""
    array = labels if len(labels) > 1 else ()
    header = _HEADER.pack(len(array), 0 if array else labels[0], key, 0)
    data = header + struct.pack(f"<{len(array)}f", *array) + payload
    cuts = 4 * np.flatnonzero(np.frombuffer(data, "<u4", len(data) // 4) == MAGIC)
    for number, (start, end) in enumerate(zip([0, *cuts + 4], [*cuts, len(data)], strict=True)):
        kind = ((_MIDDLE, _LAST) if number else (_FIRST, _WHOLE))[number == len(cuts)]
        file.write(_CHUNK.pack(MAGIC, kind << _LENGTH_BITS | int(end - start)) + data[start:end])
    file.write(bytes(-len(data) % 4))
