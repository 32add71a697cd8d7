"""Text files, in UTF-8, UTF-16 or UTF-32 and with any line ends."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.limits import LONGEST_LINE
from mmhyperface.progress import tracked

_BLOCK_SIZE = 1 << 20


class Block(NamedTuple):
    """Whole lines in UTF-8, each ending in LF, and the number of the first."""

    line: int
    data: bytes

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return where each line starts, and where its LF is."""
        ends = np.flatnonzero(np.frombuffer(self.data, dtype=np.uint8) == ord("\n"))
        return np.r_[0, ends[:-1] + 1], ends


@contextmanager
def _opened(path: Path) -> Iterator[io.TextIOWrapper]:
    try:
        with path.open("rb") as file:
            # Bytes that are no text pass through, so that whoever reads them can name their line.
            yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not text, or is cut short. Save it as UTF-8.") from None


def too_long(place: str) -> InputError:
    return InputError(f"{place}: it is longer than {LONGEST_LINE:,} bytes. Is this a list?")


def read_blocks(path: Path) -> Iterator[Block]:
    """Read a file of any length in runs of lines."""
    line = 1
    with _opened(path) as file:
        for text in tracked(iter(lambda: file.read(_BLOCK_SIZE), ""), path.name, "block"):
            text += (rest := file.readline(LONGEST_LINE + 1))
            if len(rest.removesuffix("\n")) > LONGEST_LINE:
                raise too_long(f"{path}, line {line + text.count(chr(10))}")
            data = text.encode(errors="surrogateescape") + b"\n" * (text[-1] != "\n")
            yield Block(line, data)
            line += data.count(b"\n")


def read_json(path: Path, remedy: str) -> Any:
    with _opened(path) as file:
        text = file.read()
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}. {remedy}") from None
