"""Whatever a caller has, as one set: files, folders, lists, packs, bytes, arrays or PIL images."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet, ImageFiles
from mmhyperface.datasets.sources.joined import JoinedFaces
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.errors import InputError, located
from mmhyperface.io.images import from_array, from_pillow
from mmhyperface.io.people import check_apart

_SET_SUFFIXES = ".txt", ".csv", ".tsv", ".lst", ".list", ".rec", ".idx", ".bin"


def is_set(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _SET_SUFFIXES


def person_name(name: Any) -> str:
    """Spell a name one way, so that a folder's and a typed one agree."""
    return unicodedata.normalize("NFC", str(name))


def _single_items(inputs: Any) -> Iterator[Any]:
    whole = isinstance(inputs, str | os.PathLike | bytes | Image.Image | FaceSet | Mapping)
    if whole or (
        isinstance(inputs, np.ndarray) and inputs.ndim != 4 and inputs.dtype.kind not in "UO"
    ):
        yield inputs
    elif isinstance(inputs, Iterable) and not hasattr(inputs, "detach"):
        for item in inputs:
            yield from _single_items(item)
    else:
        raise InputError(
            f"A {type(inputs).__name__} is no image. Give paths, folders, encoded bytes, PIL "
            "images, or NumPy arrays of (height, width, channels)."
        )


class _Single(ImageFiles):
    """One image: its file, its bytes, its pixels or a PIL image."""

    labels = np.array([UNLABELLED])

    def __init__(self, image: Any, name: str, channel_order: str) -> None:
        self._image, self._name, self._channel_order = image, name, channel_order
        self.source = Path(name).expanduser()

    def name(self, index: int) -> str:
        return self._name

    place = name

    def path(self, index: int) -> Path:
        return self.source

    def encoded(self, index: int) -> bytes:
        return self._image if isinstance(self._image, bytes) else super().encoded(index)

    def decode(self, index: int) -> np.ndarray:
        if not isinstance(image := self._image, np.ndarray | Image.Image):
            return super().decode(index)
        with located(self._name):
            pixels = isinstance(image, np.ndarray)
            return from_array(image, self._channel_order) if pixels else from_pillow(image)  # type: ignore[arg-type]


class _Found(_Single):
    """A face that ``detect`` gave. Its crop is embedded anew, so any model may have found it."""

    def __init__(self, face: Mapping[str, Any]) -> None:
        if "crop" not in face:
            raise InputError("A dictionary is no image, unless it is one that detect() returned.")
        super().__init__(face["crop"], face["name"], "rgb")
        self.face = face
        self.labels = np.array([UNLABELLED if face["person"] is None else 0])

    def person(self, index: int) -> str | None:
        return self.face["person"]

    def decode(self, index: int) -> np.ndarray:
        if self._image is None:
            raise InputError(self.face["error"])
        return super().decode(index)


class Photos(JoinedFaces):
    """One input or many, in order. A folder, a list, a pack or a ``.bin`` gives all that it has.

    Args:
        inputs: As for ``FaceInferencer``.
        channel_order: Of arrays.
        **options: For ``open_faces``, which opens each set.
    """

    def __init__(self, inputs: Any, channel_order: str = "rgb", **options: Any) -> None:
        sets, count = list[FaceSet](), 0
        for item in _single_items(inputs):
            named = isinstance(item, str | os.PathLike)
            if isinstance(item, FaceSet) or (named and is_set(Path(item).expanduser())):
                sets.append(open_faces(item, check=False, **options))
            elif isinstance(item, Mapping):
                sets.append(_Found(item))
            else:
                sets.append(_Single(item, str(item) if named else f"input {count}", channel_order))
            count += len(sets[-1])
        super().__init__({str(number): own for number, own in enumerate(sets)})
        self.skip_damaged = options.get("skip_damaged") or self.skip_damaged
        self.aligned = bool(options.get("aligned"))

    def name(self, index: int) -> str:
        faces, index = self._locate(index)
        alone = len(self._sets) == 1 or isinstance(faces, _Single)
        # Two sets may each hold a 1.jpg.
        return faces.name(index) if alone else f"{faces.source}/{faces.name(index)}"

    def require_one_person(self) -> None:
        """Stop if two of the faces were found in one photo, and so are two people."""
        found = [own for own in self._sets if isinstance(own, _Found) and own.face["faces"] != 1]
        for name, count in Counter(own.name(0) for own in found).items():
            if count > 1:
                raise InputError(f"{count} faces of {name} are not one person. Give one of them.")

    def require_labels(self) -> None:
        """Also stop if a person of one set could be taken for another set's."""
        for faces in self._sets:
            if isinstance(faces, Photos):
                faces.require_labels()
        if len(self.labelled()) < len(self):
            raise InputError(
                f"{self.place(int(self.labels.argmin()))} is in no person's folder. Name the "
                "person with --person, or give a folder with one folder a person."
            )
        check_apart((faces.source, map(faces.person, range(len(faces)))) for faces in self._sets)
