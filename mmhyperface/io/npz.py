"""NumPy's ``.npz``, written and read a block of rows at a time, and never with pickle."""

import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from mmhyperface.errors import InputError
from mmhyperface.io.files import atomic_path
from mmhyperface.io.limits import MOST_COMPRESSION, MOST_UNPACKED


class Column(NamedTuple):
    """An array that is too large to hold, as blocks of its rows."""

    dtype: Any
    shape: tuple[int, ...]
    blocks: Iterable[np.ndarray]


def write_npz(path: str | Path, arrays: Mapping[str, Any]) -> None:
    """Write arrays, plain values and ``Column``s atomically, uncompressed and private."""
    with atomic_path(path, private=True) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key, value in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                if not isinstance(value, Column):
                    npy.write_array(file, np.asarray(value), allow_pickle=False)
                    continue
                descr = np.dtype(value.dtype).str
                header = dict(descr=descr, fortran_order=False, shape=value.shape)
                npy.write_array_header_1_0(file, header)
                for block in value.blocks:
                    file.write(block.astype(value.dtype, copy=False).tobytes())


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
            raise InputError(
                f"Cannot read {self._archive.filename}: {error}. {self._remedy}"
            ) from None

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

    def check_unchanged(self) -> None:
        """Touching the map of a file that was written over in place can kill the process."""
        if _version(self._archive) != self._version:
            raise InputError(f"{self._archive.filename} was written over. Open it again.")

    def map(self) -> np.ndarray:
        """Map the array into memory, copy-on-write; one that was compressed is loaded."""
        packed = self._member.compress_type != zipfile.ZIP_STORED
        if packed or self._by_column or self.dtype.hasobject or not math.prod(self.shape):
            return self.load()
        with self._open() as whole:  # Reading to the end compares the checksum.
            while whole.read(1 << 20):
                pass
        file: Any = self._archive.fp
        file.seek(self._member.header_offset + 26)  # The lengths of the name and of its extras.
        start = self._member.header_offset + 30 + sum(struct.unpack("<2H", file.read(4)))
        return np.memmap(file, self.dtype, "c", start + self._start, self.shape)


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
