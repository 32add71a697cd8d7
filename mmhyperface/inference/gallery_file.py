"""A gallery's file, an ``.npz`` that is mapped into memory, and the changes not yet saved.

Names are bytes of one width. From version 2 on, a long one is a digest there, which the header's
``long_names`` spell out. From version 3 on, the header names its ``scorer``; before, that was MLS.
"""

import hashlib
import json
import uuid
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.fusion.pooling import pooled
from mmhyperface.inference.spool import Spool
from mmhyperface.io.npz import MappedRows, add_arrays, new_column, new_npz, open_npz
from mmhyperface.progress import tracked
from mmhyperface.structures.embedding import FaceEmbedding

FORMAT_VERSION = 3
_LONGEST_NAME = 48
_ROWS_A_BLOCK = 1 << 13
_SAVED, _GONE = -1, -2
_HEADER_FIELDS = {"revision", "space_id", "weights", "flip", "dim", "tempering", "kappa_floor"}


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

    A person's number is their row in the file, or for a new one the next that is free. A
    template's position counts the saved ones that are unchanged, and then the others.

    Attributes:
        header: The model that the vectors come from, and the threshold with its settings.
        strangers: The ``people``, ``images``, ``mu`` and ``kappa`` that set the threshold.
        spool: The images that were added, and the templates that have changed.
    """

    def __init__(
        self, path: Path, header: dict[str, Any], arrays: dict[str, Any] | None = None
    ) -> None:
        self.header, self._saved = header, arrays or _empty(header["dim"])
        self._mu: MappedRows | None = arrays["mu"] if arrays else None
        self.spool = Spool(header["dim"], path)
        keys = (key.partition("stranger_")[2] for key in self._saved)
        self.strangers = {key: self._saved[f"stranger_{key}"] for key in keys if key}
        self._names = _Names(header.pop("long_names", {}))
        self.strangers["people"] = self._names.narrowed(self.strangers["people"])
        self._size = self._saved_size = len(self._saved["people"])
        # By each person's number: their template's row in the spool, or else where it is.
        self._places = array("q", [_SAVED]) * self._size
        self._new_people: list[str] = []
        self._new_owners: dict[str, int] = {}

    @classmethod
    def read(cls, path: Path) -> "GalleryFile":
        remedy = "Give a file that 'mmhyperface gallery enrol' wrote."
        stored = open_npz(path, remedy, FORMAT_VERSION)
        try:
            header = json.loads(stored["gallery"].load().item())
            empty = _empty(header["dim"])
            header.setdefault("scorer", dict(type="mls"))
            whole = header.keys() >= _HEADER_FIELDS and all(
                (stored[key].dtype.kind, stored[key].shape[1:]) == (own.dtype.kind, own.shape[1:])
                for key, own in empty.items()
            )
            if whole and len({stored[key].shape[0] for key in ("people", "mu", "kappa")}) == 1:
                arrays = {key: stored[key].load() for key in empty if key != "mu"}
                return cls(path, header, dict(arrays, mu=MappedRows(stored["mu"])))
        except (IndexError, KeyError, TypeError, ValueError):
            pass
        raise InputError(f"{path} is not a gallery, or is damaged. {remedy}")

    # Only changes need these two tables.
    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {
            self._names.decode(name): n for n, name in enumerate(self._saved["people"].tolist())
        }

    @cached_property
    def _owners(self) -> dict[bytes, int]:
        return dict(
            zip(self._saved["images"].tolist(), self._saved["owners"].tolist(), strict=True)
        )

    @cached_property
    def _order(self) -> np.ndarray:
        """The people's numbers by position."""
        places = np.array(self._places)
        return np.r_[np.flatnonzero(places == _SAVED), np.flatnonzero(places >= 0)]

    def _put(self, number: int, place: int) -> None:
        self._size += (place != _GONE) - (self._places[number] != _GONE)
        self._places[number] = place
        vars(self).pop("_order", None)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, person: str) -> bool:
        return person in self._numbers

    def _person(self, number: int) -> str:
        if number < self._saved_size:
            return self._names.decode(self._saved["people"][number])
        return self._new_people[number - self._saved_size]

    def owner(self, image: str) -> str | None:
        """Say whose template holds the image with this digest."""
        number = self._new_owners.get(image, self._owners.get(image.encode()))
        return None if number is None or self._places[number] == _GONE else self._person(number)

    def _fuse(self, person: str, row: int) -> int:
        """Add a row of the spool to a person's template, and return their number."""
        if (number := self._numbers.get(person)) is None:
            number = self._numbers[person] = len(self._places)
            self._places.append(_GONE)
            self._new_people.append(person)
        else:
            total = self._sums([number]) + self.spool.sums([row])
            row = self.spool.append(FaceEmbedding(total, np.ones(1)))[0]
        self._put(number, row)
        return number

    def add(self, person: str, image: str, row: int) -> str | None:
        """Fuse an image, which is in the spool, unless it has an owner, who is returned."""
        if (owner := self.owner(image)) is None:
            self._new_owners[image] = self._fuse(person, row)
        return owner

    def _sums(self, numbers: Sequence[int]) -> np.ndarray:
        places = [self._places[number] for number in numbers]
        spooled = self.spool.sums([place for place in places if place >= 0])
        if len(spooled) == len(places):
            return spooled
        assert self._mu is not None
        sums, saved = np.empty((len(places), self.header["dim"]), "f4"), np.less(places, 0)
        rows = np.array(numbers)[saved]
        sums[saved], sums[~saved] = self._mu.take(rows) * self._saved["kappa"][rows, None], spooled
        return sums

    def templates(self, people: Sequence[str]) -> FaceEmbedding:
        return pooled(self._sums([self._numbers[person] for person in people]))

    def rename(self, person: str, name: str) -> None:
        """Put a person's images under a name, together with any that it has."""
        if (number := self._numbers.get(person)) is None:  # Someone else has just removed them.
            return
        row = self.spool.append(self.templates([person]))[0]
        images = [image for image, owner in self._new_owners.items() if owner == number]
        images += map(bytes.decode, self._saved["images"][self._saved["owners"] == number])
        self.remove(person)
        self._new_owners.update(dict.fromkeys(images, self._fuse(name, row)))

    def remove(self, person: str) -> bool:
        """Forget a person, among the strangers too; say whether there was anything to forget."""
        strangers = self.strangers["people"] == self._names.encode([person])
        self.keep_strangers(~strangers)
        if (number := self._numbers.pop(person, None)) is not None:
            self._put(number, _GONE)
        return number is not None or bool(strangers.any())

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
        self.strangers = {key: own[which] for key, own in self.strangers.items()}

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
        unchanged = np.array(self._places[: self._saved_size]) == _SAVED
        starts = tracked(range(0, self._saved_size, _ROWS_A_BLOCK), "Gallery", "block")
        for mu, start in zip(
            self._mu.blocks(_ROWS_A_BLOCK) if self._mu else (), starts, strict=True
        ):
            part = slice(start, start + _ROWS_A_BLOCK)
            kept = slice(None) if unchanged[part].all() else unchanged[part]
            yield FaceEmbedding(mu, self._saved["kappa"][part]).select(kept)
        for start in range(unchanged.sum(), len(self), _ROWS_A_BLOCK):
            yield pooled(self._sums(self._order[start : start + _ROWS_A_BLOCK].tolist()))

    def people_at(self, positions: np.ndarray) -> list[str]:
        return [*map(self._person, self._order[positions].tolist())]

    def at(self, positions: np.ndarray) -> FaceEmbedding:
        """Return the templates at some positions."""
        if self._mu:
            self._mu.check()
        return pooled(self._sums(self._order[positions].tolist()))

    def _index(self) -> dict[str, np.ndarray]:
        """Return ``people``, ``images`` and ``owners`` as they are now."""
        position = np.full(len(self._places), -1)
        position[self._order] = np.arange(len(self))
        people = self._names.narrowed(self._saved["people"]), self._names.encode(self._new_people)
        new_owners = np.fromiter(self._new_owners.values(), "i8")
        owners = position[np.concatenate([self._saved["owners"], new_owners])]
        images = np.concatenate([self._saved["images"], _encoded(self._new_owners)])
        kept = owners >= 0
        return dict(
            people=np.concatenate(people)[self._order], images=images[kept], owners=owners[kept]
        )

    def counts(self) -> dict[str, int]:
        """Say how many images each person has."""
        index = self._index()
        counts = np.bincount(index["owners"], minlength=len(self)).tolist()
        return dict(zip(map(self._names.decode, index["people"].tolist()), counts, strict=True))

    def write(self, path: Path, threshold: Callable[[Iterable[FaceEmbedding]], Any]) -> None:
        """Write the whole file anew, so that nothing removed stays in it.

        ``threshold`` is shown the templates as they are written, so that they are read once.
        """
        kappa = [np.zeros(0, "f4")]

        def copied(write: Callable[[np.ndarray], Any]) -> Iterator[FaceEmbedding]:
            for block in self.blocks():
                write(block.mu)
                kappa.append(block.kappa)
                yield block

        with new_npz(path) as archive:
            with new_column(archive, "mu", "<f4", (len(self), self.header["dim"])) as write:
                found = threshold(blocks := copied(write))
                deque(blocks, maxlen=0)
            arrays: dict[str, Any] = dict(self._index(), kappa=np.concatenate(kappa, dtype="<f4"))
            arrays.update((f"stranger_{key}", own) for key, own in self.strangers.items())
            header = dict(self.header, threshold=found, revision=uuid.uuid4().hex)
            header["long_names"] = self._names.spelt_out(arrays["people"], self.strangers["people"])
            add_arrays(
                archive, dict(arrays, gallery=json.dumps(header), format_version=FORMAT_VERSION)
            )
