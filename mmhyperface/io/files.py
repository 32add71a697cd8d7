"""Writing files so that they appear whole or not at all, and holding them open to read."""

import json
import os
import shutil
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmhyperface.errors import InputError, lack_of_room

_SUFFIXES = {
    "a checkpoint": (".pth", ".pt", ".ckpt"),
    "a gallery": (".gallery", ".npz"),
    "a gallery index": (".index", ".npz"),
    "embeddings": (".npz",),
    "an ONNX model": (".onnx",),
    "a table": (".csv", ".tsv", ".txt", ".lst"),
    "JSON": (".json",),
    "faces": (".rec", ".idx", ".jpg", ".png"),
}
# The kinds that are ZIP archives. An archive is of the first kind whose member it has.
_MEMBERS = {
    "a checkpoint": "data.pkl",
    "a gallery": "gallery.npy",
    "a gallery index": "index.npy",
    "embeddings": "mu.npy",
}


def _archived(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, FileNotFoundError):
        return None
    return next((kind for kind, member in _MEMBERS.items() if member in names), None)


def files_of_kind(folder: Path, kind: str) -> Iterator[Path]:
    """Yield a folder's archives of one kind, under any name that ``check_target`` allows."""
    others = {suffix for own in _SUFFIXES.values() for suffix in own} - {*_SUFFIXES[kind]}
    for path in folder.iterdir():
        readable = path.suffix.lower() not in others and path.is_file() and os.access(path, os.R_OK)
        if readable and _archived(path) == kind:
            yield path


def check_target(target: str | Path, kind: str, *inputs: str | Path) -> None:
    """Stop before any work if writing a ``kind`` of file would destroy or pose as another."""
    path, own = Path(target), _SUFFIXES[kind]
    if path.is_dir() or path.resolve() in [Path(p).expanduser().resolve() for p in inputs]:
        raise InputError(f"--out {target} is a folder or one of the inputs. Name a new file.")
    if (suffix := path.suffix.lower()) not in own and any(suffix in s for s in _SUFFIXES.values()):
        raise InputError(f"{target} would hold {kind}, which is no {suffix}. End it in {own[0]}.")
    if not (path.is_file() and path.stat().st_size):
        return
    found = _archived(path)
    if found != kind and (found or (kind in _MEMBERS and suffix not in own)):
        raise InputError(
            f"{target} holds {found or 'something else'}, and would be replaced by {kind}. Name a "
            "new file, or remove that one."
        )


def check_folder(folder: Path, data: Path) -> None:
    """Stop before any work if an output folder is a file, or would become part of the data."""
    if folder.is_file() or folder.resolve().is_relative_to(data.resolve()):
        raise InputError(
            f"--out {folder} is a file, or lies inside {data}. Name a folder elsewhere."
        )


@contextmanager
def atomic_path(target: str | Path, bulk: bool = False, private: bool = False) -> Iterator[Path]:
    """Yield a path beside ``target``, and rename it to ``target`` if the block succeeds.

    Writers of one file take turns, so each can take over what a killed one left. ``bulk`` is
    for a million small files: it takes no lock and does not wait for the disk, which takes hours.
    A new file that is ``private``, as people's vectors and crops are, is for its owner alone.
    """
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, lock = (target.with_name(f".{target.name}.{end}") for end in ("partial", "writing"))
    with nullcontext() if bulk else FileLock(lock):
        try:
            partial.unlink(missing_ok=True)
            partial.touch(0o600 if private or target.is_file() else 0o666, exist_ok=False)
            yield partial
            if not bulk:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, partial)
            partial.replace(target)
        except Exception as error:
            if (cause := lack_of_room(error)) is None:
                raise
            raise OSError(cause.errno, cause.strerror, str(target)) from None
        finally:
            partial.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)


@contextmanager
def claimed(out: str | Path) -> Iterator[None]:
    """Be the only run that works towards ``out``. A killed run leaves no claim behind."""
    (out := Path(out).expanduser()).parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path := out.with_name(f".{out.name}.running"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing {out}. Wait for it, or name another.") from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        lock.release()


def write_bytes(target: str | Path, data: bytes, private: bool = False) -> None:
    """Write a file atomically, and leave it untouched if it already holds ``data``."""
    if Path(target).is_file() and Path(target).read_bytes() == data:
        return
    with atomic_path(target, private=private) as partial:
        partial.write_bytes(data)


def write_json(target: str | Path, value: Any) -> None:
    """Write strict JSON atomically."""
    write_bytes(
        target, (json.dumps(value, indent=2, allow_nan=False, default=os.fspath) + "\n").encode()
    )


class OpenFile:
    """A file to read by ``os.pread``. That has no position to share, so workers never collide."""

    def __init__(self, path: Path) -> None:
        self._path, self.descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        self.size = os.fstat(self.descriptor).st_size

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return OpenFile, (self._path,)  # A spawned worker opens it again.
