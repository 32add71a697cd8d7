"""Writing files so that they appear whole or not at all."""

import errno
import json
import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError


def check_target(target: str | Path, *inputs: str | Path) -> None:
    """Stop before any work if the output is a folder or would replace an input."""
    if Path(target).is_dir() or Path(target).resolve() in [Path(p).resolve() for p in inputs]:
        raise InputError(f"--out {target} is a folder or one of the inputs. Name a new file.")


def check_folder(folder: Path, data: Path) -> None:
    """Stop before any work if an output folder is a file, or would become part of the data."""
    if folder.is_file() or folder.resolve().is_relative_to(data.resolve()):
        raise InputError(
            f"--out {folder} is a file, or lies inside {data}. Name a folder elsewhere."
        )


def release(data: Any) -> None:
    """If ``data`` is a mapped file, drop its pages, or all that was read stays resident."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def lack_of_room(error: BaseException | None) -> OSError | None:
    """Find a full disk behind an error; ``torch.save`` hides it under one of its own."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return error
        error = None if error.__suppress_context__ else error.__context__
    return None


def _reserve(target: Path, held: ExitStack) -> Path:
    """Name the file to write first, and keep other writers off it while ``held`` is open.

    The usual name takes over what a killed writer left; the lock tells that from a live writer's
    file. It is on a file of its own, since on an SMB share it would block our own writes.
    """
    with suppress(ImportError, OSError):  # Someone else is writing, or there are no locks here.
        import fcntl

        lock = target.with_name(f".{target.name}.writing")
        file = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        held.callback(os.close, file)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if not isinstance(error, BlockingIOError):
                lock.unlink()
            raise
        if os.path.samestat(os.fstat(file), lock.stat()):  # Or its holder has just removed it.
            held.callback(lock.unlink, missing_ok=True)
            (usual := target.with_name(f".{target.name}.partial")).unlink(missing_ok=True)
            return usual
    return target.with_name(f".{target.name}.{os.getpid()}.partial")


@contextmanager
def atomic_path(target: str | Path) -> Iterator[Path]:
    """Yield a path beside ``target``, and rename it to ``target`` if the block succeeds."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        partial = _reserve(target, held)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if target.is_file():  # Whoever kept a gallery private means its next version too.
                shutil.copymode(target, partial)
            partial.replace(target)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            if not isinstance(error, Exception) or (cause := lack_of_room(error)) is None:
                raise
            raise OSError(cause.errno, cause.strerror, str(target)) from None


def write_bytes(target: str | Path, data: bytes) -> None:
    """Write a file atomically, and leave it untouched if it already holds ``data``."""
    if Path(target).is_file() and Path(target).read_bytes() == data:
        return
    with atomic_path(target) as partial:
        partial.write_bytes(data)


def write_json(target: str | Path, value: Any) -> None:
    """Write strict JSON atomically."""
    write_bytes(
        target, (json.dumps(value, indent=2, allow_nan=False, default=os.fspath) + "\n").encode()
    )
