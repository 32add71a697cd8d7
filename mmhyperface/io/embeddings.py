"""Stored embeddings: a NumPy ``.npz`` that opens without pickle."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, located
from mmhyperface.io.images import is_image_name
from mmhyperface.io.npz import Column, StoredArray, open_npz, write_npz
from mmhyperface.io.people import Level, people_by_folder
from mmhyperface.io.tables import clean_name
from mmhyperface.progress import tracked

FORMAT_VERSION = 2
_ROWS_A_BLOCK = 1 << 13
_VECTORS = ("mu", "raw_image", "raw_mirror", "precision")
_NUMBERS = ("kappa", "kappa_image", "norm")
ARRAYS = (*_VECTORS, *_NUMBERS, "kappa_raw")
"""What a model may give for each image."""


def write_embeddings(
    path: str | Path, batches: Callable[[], Iterable[Mapping[str, np.ndarray]]], **settings: Any
) -> int:
    """Join batches of arrays into one file, holding one batch at a time; return the rows.

    ``batches`` is called once to measure the arrays, and once more for each of them.
    """
    rows, kinds = 0, dict[str, tuple[np.dtype, tuple[int, ...]]]()
    for batch in batches():
        rows += len(batch["names"])
        for key, array in batch.items():
            dtype = np.promote_types(kinds[key][0], array.dtype) if key in kinds else array.dtype
            kinds[key] = dtype, array.shape[1:]

    def blocks(key: str) -> Iterator[np.ndarray]:
        return (batch[key] for batch in batches())

    columns = {k: Column(dtype, (rows, *shape), blocks(k)) for k, (dtype, shape) in kinds.items()}
    write_npz(path, dict(columns, **settings, format_version=FORMAT_VERSION))
    return rows


class Embeddings:
    """``names``, ``mu`` and perhaps more, in memory or in a file. What is read is checked.

    Args:
        source: Where they come from, for messages.
        arrays: Arrays, or those of an open file.
    """

    def __init__(self, source: str | Path, arrays: Mapping[str, Any]) -> None:
        self.source, self._arrays = source, arrays
        shapes = {key: tuple(np.shape(array)) for key, array in arrays.items()}
        mu = shapes.get("mu", ())
        if not (
            len(mu) == 2
            and mu[0] > 0
            and mu[1] > 1
            and shapes.get("names") == shapes.get("people", mu[:1]) == mu[:1]
            and shapes.get("box", (mu[0], 4)) == (mu[0], 4)
            and all(shapes.get(key, mu) == mu for key in _VECTORS)
            and all(np.prod(shapes.get(key, mu[0])) == mu[0] for key in _NUMBERS)
            and all(arrays[key].dtype.kind in "fi" for key in _VECTORS + _NUMBERS if key in arrays)
        ):
            raise InputError(
                f"{source} has {shapes}. It needs names (n,) and mu (n, d), and may have kappa and "
                "people (n,), and box (n, 4)."
            )
        self.dim: int = mu[1]
        self.names = self._texts("names")

    def _texts(self, key: str) -> list[str]:
        texts = self.get(key).tolist()
        return [text.decode() if isinstance(text, bytes) else str(text) for text in texts]

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, key: object) -> bool:
        return key in self._arrays

    def get(self, key: str) -> Any:
        """Return an array as it is, or ``None``."""
        array = self._arrays.get(key)
        return array.load() if isinstance(array, StoredArray) else array

    def scoring(self) -> dict[str, Any]:
        """Return the ``scorer`` and the ``tempering`` of their model, if they name those."""
        try:
            return dict(json.loads(str(self.get("scorer")))) if "scorer" in self else {}
        except (ValueError, TypeError):
            raise InputError(f"{self.source} has a damaged scorer. Embed it again.") from None

    @cached_property
    def labels(self) -> list[str]:
        """Each row's person as its source had it, or "" if the file does not say."""
        return self._texts("people") if "people" in self else [""] * len(self)

    def require_one_face_a_photo(self) -> None:
        """Stop where a name would have to stand for one face, and stands for several."""
        if "box" in self and (most := Counter(self.names).most_common(1)[0])[1] > 1:
            raise InputError(
                f"{self.source} holds {most[1]} faces of {most[0]}, and does not say who is who. "
                "Embed without --all-faces, or sort them with 'mmhyperface group'."
            )

    def people(self, level: Level = None, person: str | None = None) -> list[str]:
        """Return each row's label, or else its folder; or ``person``, if they are all alike."""
        self.require_one_face_a_photo()
        people, names = self.labels, [*map(clean_name, self.names)]
        if level is not None or not any(people):
            # We name a pack's images by numbers. Only in another tool's file is a word a person.
            foreign = level is None and not ("format_version" in self or "people" in self)
            words = foreign and not any("/" in name or is_image_name(name) for name in names)
            with located(self.source):
                people = self.names if words else people_by_folder(names, level)
        if person is not None:
            if len(set(people)) > 1:
                raise InputError(f"{self.source} tells several people apart. Leave out --person.")
            return [person] * len(self)
        if "" in people:
            raise InputError(
                f"{self.source} does not say whom {self.names[people.index('')]} shows. Name the "
                "person with --person, or embed a labelled list, or one folder a person."
            )
        return people

    def _check(self, sound: np.ndarray, start: int, fault: str) -> None:
        if not sound.all():
            name = self.names[start + int(sound.argmin())]
            raise InputError(f"{self.source}: {name} has {fault}. Embed it again.")

    def numbers(self, key: str) -> np.ndarray:
        """Return a κ or a norm for each image."""
        values = self.get(key).reshape(-1).astype(np.float64)
        self._check(np.isfinite(values) & (values >= 0), 0, f"a negative or non-finite {key}")
        return values

    def vectors(self, key: str) -> Iterator[np.ndarray]:
        """Yield the rows of ``mu``, or of another array of its shape, in blocks."""
        array, starts = self._arrays[key], range(0, len(self), _ROWS_A_BLOCK)
        if isinstance(array, StoredArray):
            blocks = array.blocks(_ROWS_A_BLOCK)
        else:
            blocks = (array[start : start + _ROWS_A_BLOCK] for start in starts)
        for start, block in zip(tracked(starts, str(self.source), "block"), blocks, strict=True):
            block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
            squares = np.einsum("nd,nd->n", block, block)
            self._check(np.isfinite(squares) & (squares > 0), start, f"a zero or non-finite {key}")
            yield block


class ScoredArrays(dict[str, np.ndarray]):
    """Arrays with one row an image, which also know the ``scorer`` that a file would name."""

    scorer: str


def read_embeddings(path: str | Path | Mapping[str, Any]) -> Embeddings:
    """Open our file, or take any file or arrays with ``names``, ``mu`` and perhaps ``kappa``."""
    if isinstance(path, Mapping):
        arrays = dict(path, scorer=path.scorer) if isinstance(path, ScoredArrays) else path
        return Embeddings("the embeddings", {key: np.asarray(arrays[key]) for key in arrays})
    remedy = "Write it with 'embed', or save it again with names as an array of str."
    return Embeddings(path, open_npz(path, remedy, FORMAT_VERSION))
