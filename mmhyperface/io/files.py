"""Writing files so that they appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmhyperface.errors import InputError, lack_of_room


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


@contextmanager
def atomic_path(target: str | Path) -> Iterator[Path]:
    """Yield a path beside ``target``, and rename it to ``target`` if the block succeeds.

    Writers of one file take turns, so each can take over what a killed one left.
    """
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, lock = (target.with_name(f".{target.name}.{end}") for end in ("partial", "writing"))
    with FileLock(lock):
        try:
            partial.unlink(missing_ok=True)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if target.is_file():  # Whoever kept a gallery private means its next version too.
                shutil.copymode(target, partial)
            partial.replace(target)
        except Exception as error:
            if (cause := lack_of_room(error)) is None:
                raise
            raise OSError(cause.errno, cause.strerror, str(target)) from None
        finally:
            partial.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)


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
