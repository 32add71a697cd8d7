"""A gallery's file, an ``.npz`` that is mapped into memory, and the changes not yet saved.

Names are bytes of one width. From version 2 on, a long one is a digest there, which the header's
``long_names`` spell out. From version 3 on, the header names its ``scorer``; before, that was MLS.
"""

import hashlib
import json
import mmap
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.fusion.pooling import pooled
from mmhyperface.io.npz import Column, StoredArray, open_npz, write_npz
from mmhyperface.progress import tracked
from mmhyperface.structures.embedding import FaceEmbedding

FORMAT_VERSION = 3
_LONGEST_NAME = 48
_ROWS_A_BLOCK = 1 << 14
_ROWS_A_FETCH = 128
_HEADER_FIELDS = {"revision", "space_id", "weights", "flip", "dim", "tempering", "kappa_floor"}


def _release(data: Any) -> None:
    """If ``data`` is a mapped file, drop its pages, or all that was read stays resident."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def _empty(dim: int) -> dict[str, np.ndarray]:
    text, vectors, numbers = np.zeros(0, "S1"), np.zeros((0, dim), "f4"), np.zeros(0, "f4")
    arrays = dict(people=text, mu=vectors, kappa=numbers, images=text, owners=np.zeros(0, "i8"))
    return dict(
        arrays, **{f"stranger_{key}": arrays[key] for key in ("people", "mu", "kappa", "images")}
    )


def _encoded(names: Any) -> np.ndarray:
    return np.array([name.encode(errors="surrogateescape") for name in names], dtype="S")


class _Names:
    """Turns names into short bytes and back."""

    def __init__(self, long: dict[str, str]) -> None:
        self._long = dict(long)

    def _short(self, name: str) -> str:
        if len(raw := name.encode(errors="surrogateescape")) <= _LONGEST_NAME:
            return name
        self._long[digest := f"\x01{hashlib.sha256(raw).hexdigest()[:32]}"] = name
        return digest

    def encode(self, names: Any) -> np.ndarray:
        return _encoded(map(self._short, names))

    def decode(self, raw: bytes) -> str:
        return self._long.get(name := raw.decode(errors="surrogateescape"), name)

    def narrowed(self, names: np.ndarray) -> np.ndarray:
        """Version 1 keeps every name at the width of the longest."""
        return self.encode(map(self.decode, names)) if names.itemsize > _LONGEST_NAME else names

    def spelt_out(self, *columns: np.ndarray) -> dict[str, str]:
        used = (raw for own in columns for raw in own[np.char.startswith(own, b"\x01")].tolist())
        return {raw.decode(errors="surrogateescape"): self.decode(raw) for raw in used}


class GalleryFile:
    """People's templates. Each is pooled from its images, as ``fusion.pooling`` says.

    A template's position counts the saved ones that are unchanged, and then the others.

    Attributes:
        header: The model that the vectors come from, and the threshold with its settings.
        strangers: The ``people``, ``images``, ``mu`` and ``kappa`` that set the threshold.
    """

    def __init__(
        self,
        header: dict[str, Any],
        arrays: dict[str, np.ndarray] | None = None,
        mapped: StoredArray | None = None,
    ) -> None:
        self.header, self._arrays, self._mapped = header, arrays or _empty(header["dim"]), mapped
        keys = (key.partition("stranger_")[2] for key in self._saved)
        self.strangers = {key: np.array(self._saved[f"stranger_{key}"]) for key in keys if key}
        self._names = _Names(header.pop("long_names", {}))
        self.strangers["people"] = self._names.narrowed(self.strangers["people"])
        self._sums: dict[str, np.ndarray] = {}
        self._new_images_of: dict[str, list[str]] = {}
        self._new_images: dict[str, str] = {}
        self._unchanged = np.ones(len(self._saved["people"]), dtype=bool)
        self._removed = np.zeros(len(self._unchanged), dtype=bool)

    @classmethod
    def read(cls, path: Path) -> "GalleryFile":
        remedy = "Give a file that 'mmhyperface gallery enrol' wrote."
        stored = open_npz(path, remedy, FORMAT_VERSION)
        try:
            header = json.loads(stored["gallery"].load().item())
            empty = _empty(header["dim"])
            arrays = {key: stored[key].map() for key in empty}
            header.setdefault("scorer", dict(type="mls"))
            whole = header.keys() >= _HEADER_FIELDS and all(
                (array.dtype.kind, array.shape[1:]) == (empty[key].dtype.kind, empty[key].shape[1:])
                for key, array in arrays.items()
            )
        except (KeyError, TypeError, ValueError):
            whole = False
        if not whole or len({len(arrays[key]) for key in ("people", "mu", "kappa")}) > 1:
            raise InputError(f"{path} is not a gallery, or is damaged. {remedy}")
        return cls(header, arrays, stored["mu"])

    @property
    def _saved(self) -> dict[str, np.ndarray]:
        if self._mapped is not None:
            self._mapped.check_unchanged()
        return self._arrays

    # Only changes need these tables.
    @cached_property
    def _rows(self) -> dict[str, int]:
        return {
            self._names.decode(name): row for row, name in enumerate(self._saved["people"].tolist())
        }

    @cached_property
    def _owners(self) -> dict[bytes, int]:
        return dict(
            zip(self._saved["images"].tolist(), self._saved["owners"].tolist(), strict=True)
        )

    def __len__(self) -> int:
        return int(self._unchanged.sum()) + len(self._sums)

    def __contains__(self, person: str) -> bool:
        return person in self._sums or (
            person in self._rows and not self._removed[self._rows[person]]
        )

    def owner(self, image: str) -> str | None:
        """Say whose template holds the image with this digest."""
        if (row := self._owners.get(image.encode())) is not None and not self._removed[row]:
            return self._names.decode(self._saved["people"][row])
        return self._new_images.get(image)

    def add(self, person: str, image: str, vector: np.ndarray) -> str | None:
        """Fuse one image's ``κ μ`` into a template, unless it has an owner, who is returned."""
        if (owner := self.owner(image)) is not None:
            return owner
        row = self._rows.get(person)
        if row is not None and self._unchanged[row]:
            self._unchanged[row] = False
            self._sums[person] = self._saved["mu"][row] * self._saved["kappa"][row]
        self._sums[person] = self._sums[person] + vector if person in self._sums else vector
        self._new_images[image] = person
        self._new_images_of.setdefault(person, []).append(image)
        return None

    def templates(self, people: Sequence[str]) -> FaceEmbedding:
        mu, kappa = self._saved["mu"], self._saved["kappa"]
        sums = [
            self._sums[name] if name in self._sums else mu[row := self._rows[name]] * kappa[row]
            for name in people
        ]
        return pooled(np.stack(sums))

    def rename(self, person: str, name: str) -> None:
        """Put a person's images under a name, together with any that it has."""
        if person not in self:  # Someone else has just removed them.
            return
        mu, kappa, _ = self.templates([person])
        images, row = list(self._new_images_of.get(person, ())), self._rows.get(person)
        if row is not None and not self._removed[row]:
            images += map(bytes.decode, self._saved["images"][self._saved["owners"] == row])
        self.remove(person)
        for number, image in enumerate(images):
            self.add(name, image, mu[0] * kappa[0] * (number == 0))

    def remove(self, person: str) -> bool:
        """Forget a person, among the strangers too; say whether there was anything to forget."""
        strangers = self.strangers["people"] == self._names.encode([person])
        found = person in self or bool(strangers.any())
        self.keep_strangers(~strangers)
        self._sums.pop(person, None)
        for image in self._new_images_of.pop(person, ()):
            del self._new_images[image]
        if (row := self._rows.get(person)) is not None:
            self._unchanged[row], self._removed[row] = False, True
        return found

    def set_strangers(self, fpir: float, people: Any, images: Any, mu: Any, kappa: Any) -> None:
        self.header["fpir"] = fpir
        vectors = dict(mu=np.array(mu, "f4"), kappa=np.array(kappa, "f4"))
        self.strangers = dict(people=self._names.encode(people), images=_encoded(images), **vectors)

    def stranger_faces(self) -> FaceEmbedding:
        return FaceEmbedding(self.strangers["mu"], self.strangers["kappa"])

    def stranger_people(self) -> np.ndarray:
        """Number the strangers by their names. Earlier releases stored some without one."""
        names = self.strangers["people"]
        numbers = np.unique(names, return_inverse=True)[1]
        return np.where(names == b"", -1 - np.arange(len(names)), numbers)

    def keep_strangers(self, which: np.ndarray) -> None:
        self.strangers = {key: array[which] for key, array in self.strangers.items()}

    def enrolled_strangers(self) -> np.ndarray:
        """Mark the strangers who, by their name or by their image, are none any more."""
        pairs = zip(
            self.strangers["people"].tolist(), self.strangers["images"].tolist(), strict=True
        )
        return np.array(
            [self._names.decode(p) in self or bool(self.owner(i.decode())) for p, i in pairs], bool
        )

    def blocks(self) -> Iterator[FaceEmbedding]:
        """Yield the templates' μ and raw κ in order, holding one block at a time."""
        for start in tracked(range(0, len(self._unchanged), _ROWS_A_BLOCK), "Gallery", "block"):
            mu, kappa = self._saved["mu"], self._saved["kappa"]
            part = slice(start, start + _ROWS_A_BLOCK)
            kept = slice(None) if self._unchanged[part].all() else self._unchanged[part]
            yield FaceEmbedding(np.asarray(mu[part][kept]), np.asarray(kappa[part][kept]))
            _release(mu.base)
        sums = iter(self._sums.values())
        while block := list(islice(sums, _ROWS_A_BLOCK)):
            yield pooled(np.stack(block))

    def at(self, positions: np.ndarray) -> tuple[list[str], FaceEmbedding]:
        """Return the people and the templates at some positions."""
        rows, changed = np.flatnonzero(self._unchanged), list(self._sums)
        saved = positions < len(rows)
        people = np.empty(len(positions), dtype=object)
        mu = np.empty((len(positions), self.header["dim"]), "f4")
        kappa = np.empty(len(positions), "f4")
        # In the file's order and a few at a time, as each row brings in many pages around it.
        order = np.flatnonzero(saved)[np.argsort(positions[saved])]
        for part in np.split(order, range(_ROWS_A_FETCH, len(order), _ROWS_A_FETCH)):
            own = rows[positions[part]]
            people[part] = [
                self._names.decode(name) for name in self._saved["people"][own].tolist()
            ]
            mu[part], kappa[part] = self._saved["mu"][own], self._saved["kappa"][own]
            _release(self._saved["mu"].base)
        if not saved.all():
            people[~saved] = names = [changed[n] for n in positions[~saved] - len(rows)]
            mu[~saved], kappa[~saved] = pooled(np.stack([self._sums[n] for n in names]))[:2]
        return people.tolist(), FaceEmbedding(mu, kappa)

    def _index(self) -> dict[str, np.ndarray]:
        """Return ``people``, ``images`` and ``owners`` as they are now."""
        position, first = self._unchanged.cumsum() - 1, int(self._unchanged.sum())
        changed = {person: first + number for number, person in enumerate(self._sums)}
        for person in changed.keys() & (self._rows if changed else ()):
            position[self._rows[person]] = changed[person]
        kept = ~self._removed[self._saved["owners"]]
        people = self._names.narrowed(self._saved["people"][self._unchanged])
        new_owners = np.array([changed[person] for person in self._new_images.values()], "i8")
        return dict(
            people=np.concatenate([people, self._names.encode(self._sums)]),
            images=np.concatenate([self._saved["images"][kept], _encoded(self._new_images)]),
            owners=np.concatenate([position[self._saved["owners"][kept]], new_owners]),
        )

    def counts(self) -> dict[str, int]:
        """Say how many images each person has."""
        index = self._index()
        counts = np.bincount(index["owners"], minlength=len(self)).tolist()
        return dict(zip(map(self._names.decode, index["people"].tolist()), counts, strict=True))

    def write(self, path: Path) -> None:
        """Write the whole file anew, so that nothing removed stays in it."""
        header, size = dict(self.header, revision=uuid.uuid4().hex), len(self)
        arrays: dict[str, Any] = dict(
            self._index(),
            mu=Column("<f4", (size, self.header["dim"]), (own.mu for own in self.blocks())),
            kappa=Column("<f4", (size,), (own.kappa for own in self.blocks())),
            **{f"stranger_{key}": array for key, array in self.strangers.items()},
        )
        header["long_names"] = self._names.spelt_out(arrays["people"], self.strangers["people"])
        write_npz(path, dict(arrays, gallery=json.dumps(header), format_version=FORMAT_VERSION))
