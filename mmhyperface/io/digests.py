"""Naming files by their content."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from mmhyperface.io.files import write_bytes


def digest_files(paths: Iterable[Path]) -> str:
    """Hash what some files hold. One that cannot be read is reported when it is used."""
    digest = hashlib.sha256()
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def remembered_digest(paths: Callable[[], Iterable[Path]]) -> str:
    """As ``digest_files``, but read them again only once one has been written to or moved."""
    state = hashlib.sha256()
    for path in paths():
        with suppress(OSError):
            found = path.stat()
            state.update(
                repr([found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]).encode()
            )
    note = user_cache_path("mmhyperface") / "digests" / state.hexdigest()
    with suppress(OSError):
        return note.read_text()
    digest = digest_files(paths())
    with suppress(OSError):  # Without a home to write to, it is only slower.
        write_bytes(note, digest.encode())
    return digest
