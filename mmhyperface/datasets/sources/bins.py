"""insightface's verification ``.bin``: a pickle of encoded images and one flag for each two.

Nothing that the pickle names is imported or called.
"""

import mmap
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet
from mmhyperface.errors import InputError
from mmhyperface.io.pickles import NUMPY, Array


def _bytes(data: Any = b"", *_: Any) -> bytes:
    """Python 3 writes bytes as Latin-1 text when it writes for Python 2."""
    return data.encode("latin-1") if isinstance(data, str) else bytes(memoryview(data))


_STAND_INS: dict[str, Any] = {
    **NUMPY,
    "_codecs.encode": _bytes,
    **{f"{m}.{n}": _bytes for m in ("builtins", "__builtin__") for n in ("bytes", "bytearray")},
}


class _Unpickler(pickle._Unpickler):
    """Python's own, as the one in C sizes its memo by whatever index a damaged file names."""

    def _load_bytearray(self: Any) -> None:
        """Python's would fill as many bytes as the file claims, before it reads any."""
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch = {**pickle._Unpickler.dispatch, pickle.BYTEARRAY8[0]: _load_bytearray}  # noqa: RUF012

    def find_class(self, module: str, name: str) -> Any:
        if (known := f"{module}.{name}") not in _STAND_INS:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, which was not loaded")
        # A fresh function each time: a pickle can set attributes on whatever it is given.
        return lambda *arguments: _STAND_INS[known](*arguments)


def _values(item: Any) -> Any:
    return item.values if isinstance(item, Array) else item


def is_bin(path: Path) -> bool:
    if path.suffix.lower() == ".bin" or not path.is_file():
        return path.is_file()
    with path.open("rb") as file:
        return file.read(1) == pickle.PROTO


def _check(content: Any) -> tuple[list[bytes], np.ndarray]:
    if not isinstance(content, tuple | list) or len(content) != 2:
        raise pickle.UnpicklingError(f"it holds a {type(content).__name__}, not images and flags")
    images, flags = map(_values, content)
    if not all(isinstance(part, tuple | list | np.ndarray) for part in (images, flags)):
        raise pickle.UnpicklingError("its two parts are not lists")
    encoded, copies = [], dict[int, bytes]()  # A pickle can name one image any number of times.
    for number, image in enumerate(map(_values, images)):
        if not isinstance(image, bytes | bytearray) and getattr(image, "dtype", None) != np.uint8:
            raise pickle.UnpicklingError(f"image {number} is a {type(image).__name__}, not bytes")
        if id(image) not in copies:
            copies[id(image)] = bytes(image)
        encoded.append(copies[id(image)])
    if not all(isinstance(flag, int | float | np.generic) and flag in (0, 1) for flag in flags):
        raise pickle.UnpicklingError("its flags are not all true or false")
    if not encoded or len(encoded) != 2 * len(flags):
        raise pickle.UnpicklingError(f"it has {len(encoded)} images for {len(flags)} pairs")
    return encoded, np.array(flags, dtype=bool)


def read_bin(path: Path) -> tuple[list[bytes], np.ndarray]:
    """Return the encoded images, and whether images ``2i`` and ``2i + 1`` show one person."""
    with path.open("rb") as file:
        try:
            # A map reads no more than there is; a file first makes room for all that is asked.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _check(_Unpickler(data, encoding="bytes").load())
        except Exception as error:  # A damaged pickle fails in too many ways to list.
            raise InputError(
                f"{path} is not a verification .bin, or is cut short: "
                f"{str(error) or type(error).__name__}. It must be a pickle of a list of encoded "
                "images and a list of flags; copy it again."
            ) from None


class FaceBin(FaceSet):
    """An image's name is its place in the file, from 0.

    Attributes:
        same: Whether each two images show one person.
    """

    def __init__(self, source: Path) -> None:
        self.source = source
        self._images, self.same = read_bin(source)
        self.labels = np.full(len(self._images), UNLABELLED)

    def name(self, index: int) -> str:
        return str(index)

    def place(self, index: int) -> str:
        return f"{self.source}, image {index}"

    def encoded(self, index: int) -> bytes:
        return self._images[index]

    def index_bytes(self) -> Iterator[Any]:
        yield from (self.same, *self._images)
