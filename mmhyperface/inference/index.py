"""What a gallery needs of its approximate indexes: their candidates, and deleting their files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmhyperface.errors import InputError
from mmhyperface.io.files import files_of_kind
from mmhyperface.io.npz import open_npz
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding

FORMAT_VERSION = 2
_CANDIDATES_A_MATCH = 30
"""With this many, codes of two bits a dimension lose about one match in twenty, at worst."""
_CANDIDATES_AT_ONCE = 1 << 16


class BandedIndex:
    """One FAISS index for each narrow band of κ.

    A score depends on κ as well as on the cosine, so the best matches need not be the nearest.
    Within one band they are.

    Attributes:
        parts: The bands' indexes. Each holds its templates in the gallery's order.
        band: Each template's place in ``parts``, ``(n,)``.
        kappa: Each template's raw κ, ``(n,)``.
    """

    def __init__(self, parts: Sequence[Any], band: np.ndarray, kappa: np.ndarray) -> None:
        self.parts, self.band, self.kappa, self.ntotal = parts, band, kappa, len(band)
        self._positions = [np.flatnonzero(band == number) for number in range(len(parts))]

    def best(self, scorer: Scorer, queries: FaceEmbedding, count: int) -> np.ndarray:
        """Return the positions whose approximate cosines give the highest scores."""
        vectors, cosines, positions = scorer.vectors(queries), [], []
        for part, own in zip(self.parts, self._positions, strict=True):
            found, places = part.search(vectors, min(count, len(own)))
            cosines.append(found)
            positions.append(np.where(places < 0, -1, own[places]))
        found = np.hstack(positions)
        columns = np.hstack(cosines).clip(-1, 1), queries.kappa[:, None], self.kappa[found]
        rough, kappa_a, kappa_b = (torch.from_numpy(own).float() for own in columns)
        scores = scorer.by_cosine(rough, kappa_a, kappa_b, vectors.shape[1])
        return np.take_along_axis(found, scores.topk(count, sorted=False).indices.numpy(), axis=1)


def propose(index: Any, scorer: Scorer, queries: FaceEmbedding, k: int, least: int) -> np.ndarray:
    """Return the positions of each query's candidates for its ``k`` best, or -1 for none."""
    count = min(max(least, _CANDIDATES_A_MATCH * k), index.ntotal)
    if not isinstance(index, BandedIndex):
        return index.search(scorer.vectors(queries), count)[1]
    step = max(1, _CANDIDATES_AT_ONCE // count)
    parts = (
        queries.select(slice(start, start + step)) for start in range(0, len(queries.mu), step)
    )
    return np.vstack([index.best(scorer, part, count) for part in parts])


def source_name(gallery: Path, index: str | Path) -> str:
    """How an index's file names its gallery, so that the two can be moved together."""
    return os.path.relpath(gallery, Path(index).resolve().parent)


def delete_indexes(gallery: Path, revision: str) -> list[Path]:
    """Delete the index files beside a gallery that name it, or its ``revision``; return them."""
    own, found = dict(source=gallery.name, revision=revision), []
    for path in files_of_kind(gallery.parent, "a gallery index"):
        with suppress(InputError):
            arrays = open_npz(path, "", FORMAT_VERSION)
            if any(key in arrays and arrays[key].load() == value for key, value in own.items()):
                found.append(path)
    for path in found:
        path.unlink(missing_ok=True)
    return found
