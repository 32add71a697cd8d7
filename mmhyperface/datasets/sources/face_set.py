"""What folders, list files and packs have in common."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.digests import remembered_digest
from mmhyperface.io.images import CROP_SIZE, decode_image, fit_crop, read_image_file
from mmhyperface.io.limits import MOST_UNUSED_LABELS
from mmhyperface.progress import tracked

UNLABELLED = -1
CHECKED_ON_OPENING = 20_000
"""Of a larger set, this many spread images are checked up front, and the rest as they are read."""


def spread(size: int, count: int) -> list[int]:
    """Pick up to ``count`` evenly spaced indices below ``size``, the first and last among them."""
    return np.linspace(0, size - 1, min(count, size)).round().astype(np.int64).tolist()


def shard_rows(size: int, rank: int, world_size: int) -> range:
    """The run of images or classes that a process owns; the same split as arcface_torch's."""
    share, extra = divmod(size, world_size)
    start = rank * share + min(rank, extra)
    return range(start, start + share + (rank < extra))


class NotOneFaceError(InputError):
    """A sound photo that shows nobody, or several ``faces``. Whoever reads a set leaves it out."""

    def __init__(self, message: str, faces: int = 0) -> None:
        super().__init__(message)
        self.faces = faces


class FaceSet(ABC):
    """Images with their labels.

    Attributes:
        source: The folder, list file or pack.
        labels: Each image's person, from 0, or ``UNLABELLED``. A pack has to be read through
            for this; ``label`` and ``num_classes`` avoid that.
        question: What must be answered before anyone can be told apart, if anything.
        skip_damaged: Whoever reads the whole set leaves out the images that cannot be read.
        aligned: Images of another size are crops too, and are scaled and padded.
        boxes: In a set of every face of some photos, where each one is: left, top, right and
            bottom, ``(n, 4)``. An image that is its own face has NaN.
    """

    source: Path
    labels: np.ndarray
    question: str | None = None
    boxes: np.ndarray | None = None
    decoder = staticmethod(decode_image)
    skip_damaged = aligned = False

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def name(self, index: int) -> str:
        """The image as users know it: its relative path, or its key in a pack."""

    @abstractmethod
    def place(self, index: int) -> str:
        """Say where an image is, for a message."""

    @abstractmethod
    def encoded(self, index: int) -> bytes:
        """Read an image's bytes."""

    def path(self, index: int) -> Path | None:
        """The image's own file, if it has one."""
        return None

    @property
    def files(self) -> list[Path]:
        """What describes the set, and so must not be written over."""
        return [self.source]

    def label(self, index: int) -> int:
        return int(self.labels[index])

    def person(self, index: int) -> str | None:
        """An image's person as users know them: their folder, or their label."""
        return None if (label := self.label(index)) == UNLABELLED else str(label)

    @property
    def num_classes(self) -> int:
        """The rows that a classifier for these labels needs."""
        if (classes := int(self.labels.max()) + 1) > len(self) + MOST_UNUSED_LABELS:
            raise InputError(
                f"{self.place(self.highest_labelled())} has the label {classes - 1:,} among "
                f"{len(self):,} images, and each number up to it would get a row in the "
                "classifier. Number the people from 0, or give them names, such as id20240001."
            )
        return classes

    def highest_labelled(self) -> int:
        """Find the image with the highest label; in a large pack, only among a sample."""
        return int(self.labels.argmax())

    @cached_property
    def names(self) -> list[str]:
        return [self.name(index) for index in range(len(self))]

    def decode(self, index: int) -> np.ndarray:
        """Decode one image at its own size."""
        data = self.encoded(index)
        try:
            image = self.decoder(data)
        except InputError as error:  # Finding the place can be slow, so only now.
            raise InputError(f"{self.place(index)}: {error}") from None
        if image is None:
            raise InputError(
                f"{self.place(index)} is damaged or is not an image. Replace or remove it, or "
                "skip such images with --skip-damaged (in a config, skip_damaged=True)."
            )
        return image

    def crop(self, index: int) -> tuple[np.ndarray, int | None]:
        """Return one image as a 112×112 RGB crop, and how many faces any detector found in it."""
        image = self.decode(index)
        if image.shape[:2] == (CROP_SIZE, CROP_SIZE):
            return image, None
        if not self.aligned:
            raise InputError(
                f"{self.place(index)} is {image.shape[1]}×{image.shape[0]}, and no {CROP_SIZE}×"
                f"{CROP_SIZE} crop. Give a --detector or its --landmarks; or --aligned, if it is "
                "an aligned crop of another size."
            )
        return fit_crop(image), None

    def read(self, index: int) -> np.ndarray:
        return self.crop(index)[0]

    @property
    def has_gaps(self) -> bool:
        """Whether some images may be left out."""
        return self.skip_damaged

    def leaves_out(self, error: InputError) -> bool:
        return self.skip_damaged or isinstance(error, NotOneFaceError)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Leave the block quietly if it reads an image that is left out."""
        try:
            yield
        except InputError as error:
            if not self.leaves_out(error):
                raise

    def readable(self, indices: Any) -> np.ndarray:
        """Return those of some indices that are not left out."""
        if not self.has_gaps:
            return np.asarray(indices, dtype=np.int64)
        kept = []
        for index in tracked(indices, "Checking images"):
            with self.skipping():
                self.read(int(index))
                kept.append(index)
        return np.array(kept, dtype=np.int64)

    def index_bytes(self) -> Iterator[Any]:
        """Yield what is known of every image without reading it, as buffers."""
        yield self.labels

    def stored_in(self) -> Iterator[Path]:
        """Yield the files that hold the images."""
        yield self.source

    @cached_property
    def digest(self) -> str:
        """Fingerprint all that the faces are made from, in parts of 16 digits.

        The first is of a sample's labels and content. A set larger than that sample has two more:
        one of its index, and one of all its bytes. Files of the first release hold fewer parts.
        """
        sample, index = hashlib.sha256(str(len(self)).encode()), hashlib.sha256()
        for n in tracked(spread(len(self), CHECKED_ON_OPENING), "Comparing the data"):
            sample.update(f" {self.label(n)} ".encode() + os.fsencode(Path(self.name(n)).name))
            with suppress(InputError):  # It is reported when it is used, or skipped on request.
                sample.update(self.encoded(n))
        if len(self) <= CHECKED_ON_OPENING:
            return sample.hexdigest()[:16]
        for part in self.index_bytes():
            index.update(part)
        parts = sample.hexdigest(), index.hexdigest(), remembered_digest(self.stored_in)
        return "".join(part[:16] for part in parts)

    def labelled(self) -> np.ndarray:
        """Return the indices of the images that have a person, unless that is in question."""
        if self.question:
            raise InputError(self.question)
        return np.flatnonzero(self.labels != UNLABELLED)

    def require_labels(self) -> None:
        """Stop if an image belongs to nobody."""
        if len(self.labelled()) < len(self):
            unlabelled = np.flatnonzero(self.labels == UNLABELLED)
            raise InputError(
                f"{self.place(int(unlabelled[0]))} has no label ({len(unlabelled)} of {len(self)} "
                "images have none). Give each person a folder, and --person-level if its name is "
                "like 'clip 1'; or give each line of the list a label."
            )

    def doubts(self) -> dict[str, str]:
        """Say, by kind, where the labels may not be what their author meant."""
        return {}

    def people(self) -> list[np.ndarray]:
        """Group the indices of the labelled images by person."""
        labelled = self.labelled()
        labelled = labelled[np.argsort(self.labels[labelled], kind="stable")]
        groups = np.split(labelled, np.flatnonzero(np.diff(self.labels[labelled])) + 1)
        return groups if len(labelled) else []


class ImageFiles(FaceSet):
    """A set in which every image is a file."""

    @abstractmethod
    def path(self, index: int) -> Path: ...

    def stored_in(self) -> Iterator[Path]:
        return map(self.path, tracked(range(len(self)), "Comparing the data"))

    def encoded(self, index: int) -> bytes:
        try:
            return read_image_file(self.path(index))
        except OSError as error:
            raise InputError(f"Cannot read {self.place(index)}: {error.strerror}.") from None
