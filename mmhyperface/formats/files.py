"""Writing files so that they appear whole or not at all."""

import errno
import json
import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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


def _lack_of_room(error: BaseException | None) -> OSError | None:
    """Find a full disk behind an error; ``torch.save`` hides it under one of its own."""
    while error is not None and not error.__suppress_context__:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return error
        error = error.__context__
    return None


@contextmanager
def atomic_path(target: str | Path) -> Iterator[Path]:
    """Yield a path beside ``target``, and rename it to ``target`` if the block succeeds."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if target.is_file():  # Whoever kept a gallery private means its next version too.
            shutil.copymode(target, partial)
        partial.replace(target)
    except Exception as error:
        if (cause := _lack_of_room(error)) is None:
            raise
        raise OSError(
            cause.errno,
            f"Cannot write {target}: {cause.strerror}. Earlier files are as they were; make room, "
            "and run the command again",
        ) from None
    finally:
        partial.unlink(missing_ok=True)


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
