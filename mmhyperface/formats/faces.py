"""Sets of face images: a folder of people, or a list file."""

import csv
import hashlib
import io
import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.formats.files import write_bytes
from mmhyperface.formats.images import CROP_SIZE, decode_image, fit_crop, is_image_name
from mmhyperface.formats.text import Row, clean_name, read_rows, whole_number, without_heading

UNLABELLED = -1
_FILES_HASHED = 20_000


class FaceSet:
    """Images with their labels.

    Attributes:
        source: The folder or list file.
        names: Each image's path as users see it, relative to the folder or the list's root.
        labels: Each image's person, from 0, or ``UNLABELLED``.
    """

    def __init__(
        self,
        source: Path,
        root: Path,
        files: list[str],
        labels: list[int],
        lines: list[int] | None = None,
    ) -> None:
        self.source = source
        self.names = [clean_name(file) for file in files]
        self.labels = np.array(labels, dtype=np.int64)
        self._root, self._files, self._lines = root, files, lines
        self._warned_of_size = False

    def __len__(self) -> int:
        return len(self._files)

    @property
    def num_classes(self) -> int:
        """The rows that a classifier for these labels needs."""
        return int(self.labels.max()) + 1

    def path(self, index: int) -> Path:
        return self._root / self._files[index]

    def place(self, index: int) -> str:
        """Say where an image is, for a message."""
        if self._lines is None:
            return str(self.path(index))
        return f"{self.path(index)} ({self.source}, line {self._lines[index]})"

    def read(self, index: int) -> np.ndarray:
        """Decode one image as a 112×112 RGB crop."""
        image = decode_image(self._bytes(index), self.place(index))
        if image.shape[:2] == (CROP_SIZE, CROP_SIZE):
            return image
        if not self._warned_of_size:
            self._warned_of_size = True
            warnings.warn(
                f"{self.source} holds images that are not {CROP_SIZE}×{CROP_SIZE} crops. They "
                "are scaled and padded, not aligned; align them first for the best accuracy.",
                InputWarning,
                stacklevel=1,
            )
        return fit_crop(image)

    def subset(self, indices: np.ndarray) -> "FaceSet":
        """Select images, keeping their labels."""
        lines = self._lines and [self._lines[index] for index in indices]
        files, labels = [self._files[index] for index in indices], self.labels[indices].tolist()
        return FaceSet(self.source, self._root, files, labels, lines)

    def digest(self) -> str:
        """Fingerprint the names, the labels and the content of up to 20,000 spread images."""
        digest = hashlib.sha256(os.fsencode("\n".join(self.names)) + self.labels.tobytes())
        for index in range(0, len(self), -(-len(self) // _FILES_HASHED)):
            digest.update(self._bytes(index))
        return digest.hexdigest()

    def require_labels(self) -> None:
        """Stop if an image belongs to nobody."""
        if (unlabelled := np.flatnonzero(self.labels == UNLABELLED)).size:
            raise InputError(
                f"{self.place(unlabelled[0])} has no label ({len(unlabelled)} of {len(self)} "
                "images have none). Give each person a folder, or each line of the list a label."
            )

    def _bytes(self, index: int) -> bytes:
        try:
            return self.path(index).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.place(index)}: {error.strerror}.") from None


def open_faces(source: str | Path, root: str | Path | None = None) -> FaceSet:
    """Open a folder or a list file. A list's paths start at ``root``, by default its folder."""
    source = Path(source).expanduser()
    if source.is_dir():
        return _open_folder(source)
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a folder of images or a list file.")
    if is_image_name(source.name):
        raise InputError(f"{source} is one image. Give the folder that holds it, or a list file.")
    return _open_list(source, source.parent if root is None else Path(root).expanduser())


def write_list(path: Path, faces: FaceSet, indices: np.ndarray) -> None:
    """List some images, numbering their people from 0. Those below the list move with it."""
    folder, text = path.parent.absolute(), io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    labels = np.unique(faces.labels[indices], return_inverse=True)[1]
    for index, label in zip(indices, labels.tolist(), strict=True):
        image = faces.path(index).absolute()
        below = image.is_relative_to(folder)
        writer.writerow([(image.relative_to(folder) if below else image).as_posix(), label])
    write_bytes(path, text.getvalue().encode())


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the images below a folder, following links but not their cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    for entry in visible:
        if entry.is_dir():
            below = _walk(Path(entry.path), ancestors | {real})
            yield from (f"{entry.name}/{name}" for name in below)
        elif is_image_name(entry.name):
            yield entry.name


def _open_folder(folder: Path) -> FaceSet:
    files = sorted(_walk(folder), key=lambda file: clean_name(file).split("/"))
    if not files:
        raise InputError(f"{folder} holds no images. Put each person's images in a folder in it.")
    people: dict[str, int] = {}
    labels = [
        people.setdefault(clean_name(file).split("/")[0], len(people))
        if "/" in file
        else UNLABELLED
        for file in files
    ]
    return FaceSet(folder, folder, files, labels)


def _open_list(source: Path, root: Path) -> FaceSet:
    rows = without_heading(read_rows(source))
    if not rows:
        raise InputError(f"{source} names no images. Write one 'path label' on each line.")
    for row in rows:
        if len(row.fields) > 2 or len(row.fields) != len(rows[0].fields):
            raise InputError(
                f"{source}, line {row.line}: cannot read {row.fields}. Write 'path label' on "
                "every line, or only a path on every line; quote a label that holds spaces."
            )
    files = [_listed_file(source, root, row) for row in rows]
    return FaceSet(source, root, files, _listed_labels(source, rows), [row.line for row in rows])


def _listed_file(source: Path, root: Path, row: Row) -> str:
    name = row.fields[0].replace("\\", "/")
    for spelling in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
        if os.path.isfile(os.path.join(root, spelling)):
            return spelling
    raise InputError(
        f"{source}, line {row.line}: there is no image {root / name}. Correct the line, or the "
        "folder that the paths start from."
    )


def _listed_labels(source: Path, rows: list[Row]) -> list[int]:
    """Keep numbers as they are, since they name a classifier's rows; number names in order."""
    if len(rows[0].fields) == 1:
        return [UNLABELLED] * len(rows)
    numbers = [whole_number(row.fields[1]) for row in rows]
    if all(number is None for number in numbers):
        names = [unicodedata.normalize("NFC", row.fields[1]) for row in rows]
        return np.unique(names, return_inverse=True)[1].tolist()
    labels = []
    for row, number in zip(rows, numbers, strict=True):
        if number is None or number < 0:
            raise InputError(
                f"{source}, line {row.line}: the label {row.fields[1]!r} is out of range. Number "
                "all people from 0, or name all of them."
            )
        labels.append(number)
    return labels
