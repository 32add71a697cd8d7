"""NumPy's ``.npz``, written and read a block of rows at a time, and never with pickle."""

import math
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from mmhyperface.errors import InputError
from mmhyperface.io.files import atomic_path
from mmhyperface.io.limits import MOST_COMPRESSION, MOST_UNPACKED

_HEADER_BYTES = 30 + 20 + 4  # A member's fixed fields, those of ZIP64, and the padding's own.
_PADDING_FIELD = 0xD935
_ROWS_A_FETCH = 128


class Column(NamedTuple):
    """An array that is too large to hold, as blocks of its rows."""

    dtype: Any
    shape: tuple[int, ...]
    blocks: Iterable[np.ndarray]


@contextmanager
def new_npz(path: str | Path) -> Iterator[zipfile.ZipFile]:
    """Yield an archive that is uncompressed and private, and appears whole or not at all."""
    with atomic_path(path, private=True) as partial, zipfile.ZipFile(partial, "w") as archive:
        yield archive


def _new_member(archive: Any, key: str) -> IO[bytes]:
    """Pad the header to align the array, which can then be used where it is mapped."""
    member = zipfile.ZipInfo(f"{key}.npy")
    padding = -(archive.fp.tell() + _HEADER_BYTES + len(member.filename.encode())) % npy.ARRAY_ALIGN
    member.extra = struct.pack(f"<2H{padding}x", _PADDING_FIELD, padding)
    return archive.open(member, "w", force_zip64=True)


@contextmanager
def new_column(
    archive: zipfile.ZipFile, key: str, dtype: Any, shape: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray], Any]]:
    """Yield a function that writes an array's next rows."""
    with _new_member(archive, key) as file:
        header = dict(descr=np.dtype(dtype).str, fortran_order=False, shape=shape)
        npy.write_array_header_1_0(file, header)
        yield lambda block: file.write(np.ascontiguousarray(block, dtype).ravel().view("u1").data)


def add_arrays(archive: zipfile.ZipFile, arrays: Mapping[str, Any]) -> None:
    for key, value in arrays.items():
        if isinstance(value, Column):
            with new_column(archive, key, value.dtype, value.shape) as write:
                for block in value.blocks:
                    write(block)
        else:
            with _new_member(archive, key) as file:
                npy.write_array(file, np.asarray(value), allow_pickle=False)


def write_npz(path: str | Path, arrays: Mapping[str, Any]) -> None:
    """Write arrays, plain values and ``Column``s as ``new_npz`` does."""
    with new_npz(path) as archive:
        add_arrays(archive, arrays)


def _version(archive: Any) -> tuple[int, int]:
    status = os.fstat(archive.fp.fileno())
    return status.st_size, status.st_mtime_ns


class StoredArray:
    """One array of an open ``.npz``. It stays the same if the file is replaced meanwhile."""

    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, remedy: str) -> None:
        self._archive, self._member, self._remedy = archive, member, remedy
        self._version = _version(archive)
        with self._open() as file:
            version = npy.read_magic(file)
            read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            self.shape, self._by_column, self.dtype = read(file)
            self._start = file.tell()
            size = math.prod(self.shape) * self.dtype.itemsize
            if not self.dtype.hasobject and self._start + size > member.file_size:
                raise ValueError(f"{member.filename} is cut short")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with self._archive.open(self._member) as file:
                yield file
        except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise self._unreadable(error) from None

    def _unreadable(self, reason: Any) -> InputError:
        return InputError(f"Cannot read {self._archive.filename}: {reason}. {self._remedy}")

    def load(self) -> np.ndarray:
        with self._open() as file:
            return npy.read_array(file, allow_pickle=False)

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        """Yield read-only runs of rows."""
        if self._by_column or self.dtype.hasobject:
            whole = self.load()
            yield from (whole[start : start + rows] for start in range(0, len(whole), rows))
            return
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self._open() as file:
            file.read(self._start)
            for start in range(0, self.shape[0], rows):
                data = file.read(min(rows, self.shape[0] - start) * row_bytes)
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


class MappedRows:
    """A stored table of finite numbers, mapped into memory. No page stays once it was read.

    Its checksum is compared at the end of the first pass through ``blocks``, so that work which
    needs all the rows reads them once.
    """

    def __init__(self, stored: StoredArray) -> None:
        self._stored, member, self.shape = stored, stored._member, stored.shape
        packed = member.compress_type != zipfile.ZIP_STORED
        self._checked = packed or stored._by_column or not math.prod(stored.shape)
        if self._checked:
            self._rows = stored.load()
            return
        file: Any = stored._archive.fp
        file.seek(member.header_offset + 26)  # The lengths of the name and of its extras.
        file.seek(sum(struct.unpack("<2H", file.read(4))), os.SEEK_CUR)
        self._header = file.read(stored._start)
        self._rows = np.memmap(file, stored.dtype, "c", file.tell(), stored.shape)

    def _read(self, which: Any) -> np.ndarray:
        """Touching the map of a file that was written over in place can kill the process."""
        if _version(archive := self._stored._archive) != self._stored._version:
            raise InputError(f"{archive.filename} was written over. Open it again.")
        rows = np.require(np.asarray(self._rows[which]), requirements="A")
        if not (self._checked or np.isfinite(np.vdot(rows, rows))):
            raise self._damaged()
        return rows

    def _damaged(self) -> InputError:
        return self._stored._unreadable(f"{self._stored._member.filename} is damaged")

    def _release(self) -> None:
        if isinstance(self._rows.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._rows.base.madvise(mmap.MADV_DONTNEED)

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        checksum = None if self._checked else zlib.crc32(self._header)
        for start in range(0, self.shape[0], rows):
            block = self._read(slice(start, start + rows))
            checksum = None if checksum is None else zlib.crc32(block.data, checksum)
            yield block
            self._release()
        if checksum not in (None, self._stored._member.CRC):
            raise self._damaged()
        self._checked = True

    def check(self) -> None:
        """Compare the checksum, unless that has been done."""
        for _ in () if self._checked else self.blocks(1 << 13):
            pass

    def take(self, which: np.ndarray) -> np.ndarray:
        """Copy some rows: in the file's order and a few at a time, as each maps many pages."""
        rows, order = np.empty((len(which), *self.shape[1:]), self._rows.dtype), which.argsort()
        for start in range(0, len(order), _ROWS_A_FETCH):
            part = order[start : start + _ROWS_A_FETCH]
            rows[part] = self._read(which[part])
            self._release()
        return rows


def open_npz(path: str | Path, remedy: str, version: int) -> dict[str, StoredArray]:
    """Open a file's arrays without reading them, unless its format is newer than ``version``."""
    try:
        archive = zipfile.ZipFile(Path(path).expanduser())
    except (FileNotFoundError, IsADirectoryError, zipfile.BadZipFile):
        raise InputError(f"{path} is missing, cut short or no .npz. {remedy}") from None
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    packed, unpacked = (
        sum(getattr(m, size) for m in members) for size in ("compress_size", "file_size")
    )
    if unpacked > max(MOST_UNPACKED, MOST_COMPRESSION * packed):
        raise InputError(
            f"{path} would unpack to {unpacked:,} bytes, over {MOST_COMPRESSION} times its size. "
            "If that is right, save it with numpy.savez, which does not compress."
        )
    arrays = {member.filename[:-4]: StoredArray(archive, member, remedy) for member in members}
    if "format_version" in arrays and arrays["format_version"].load() > version:
        raise InputError(f"{path} has a newer format than this release reads. Upgrade mmhyperface.")
    return arrays
