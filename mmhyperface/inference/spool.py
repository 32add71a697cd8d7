"""Faces that wait to be saved. Many wait on the disk, in a file that has no name."""

import tempfile
import threading
import weakref
from array import array
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from mmhyperface.structures.embedding import FaceEmbedding

_MOST_BYTES_IN_MEMORY = 1 << 25
_ROWS_AT_ONCE = 1 << 12


class Spool:
    """Faces in rows that are numbered from 0 as they come.

    Args:
        dim: Of μ.
        beside: The file that they are meant for. The usual temporary folder is often memory.

    Attributes:
        kappa: Each row's raw κ.
    """

    def __init__(self, dim: int, beside: Path) -> None:
        folder = next(str(own) for own in beside.parents if own.is_dir())
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.kappa, self._dim, self._lock = array("d"), dim, threading.Lock()

    def __len__(self) -> int:
        return len(self.kappa)

    def append(self, faces: FaceEmbedding) -> range:
        """Return their rows."""
        with self._lock:
            self._file.seek(4 * self._dim * (first := len(self)))
            for start in range(0, len(faces.mu), _ROWS_AT_ONCE):
                self._file.write(
                    np.ascontiguousarray(faces.mu[start : start + _ROWS_AT_ONCE], "f4").data
                )
            self.kappa.extend(faces.kappa.tolist())
            return range(first, len(self))

    def select(self, rows: Sequence[int]) -> FaceEmbedding:
        mu = np.empty((len(rows), self._dim), "f4")
        starts = [n for n in range(len(rows)) if not n or rows[n] != rows[n - 1] + 1]
        with self._lock:
            for start, stop in pairwise([*starts, len(rows)]):
                self._file.seek(4 * self._dim * rows[start])
                data = self._file.read(4 * self._dim * (stop - start))
                mu[start:stop] = np.frombuffer(data, "f4").reshape(-1, self._dim)
        return FaceEmbedding(mu, np.array([self.kappa[row] for row in rows], "f4"))

    def sums(self, rows: Sequence[int]) -> np.ndarray:
        """Return their ``κ μ``."""
        mu, kappa, _ = self.select(rows)
        return np.multiply(mu, kappa[:, None], out=mu)
