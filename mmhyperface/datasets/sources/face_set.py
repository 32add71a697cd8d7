"""What folders, list files and packs have in common."""

import hashlib
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.io.digests import remembered_digest
from mmhyperface.io.images import CROP_SIZE, decode_image, encode_image, fit_crop, read_image_file
from mmhyperface.io.limits import MOST_UNUSED_LABELS
from mmhyperface.progress import tracked

UNLABELLED = -1
_MOST_IMAGES_A_PERSON = 30
_RUN = 100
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


class FaceSet(ABC):
    """Images with their labels.

    Attributes:
        source: The folder, list file or pack.
        labels: Each image's person, from 0, or ``UNLABELLED``. A pack has to be read through
            for this; ``label`` and ``num_classes`` avoid that.
    """

    source: Path
    labels: np.ndarray
    decoder = staticmethod(decode_image)
    _warned_of_size = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The image as users know it: its relative path, or its key in a pack."""

    @abstractmethod
    def place(self, index: int) -> str:
        """Say where an image is, for a message."""

    @abstractmethod
    def encoded(self, index: int) -> bytes:
        """Read an image's bytes."""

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

    def read(self, index: int) -> np.ndarray:
        """Decode one image as a 112×112 RGB crop."""
        image = self.decode(index)
        if image.shape[:2] == (CROP_SIZE, CROP_SIZE):
            return image
        if not self._warned_of_size:
            self._warned_of_size = True
            warnings.warn(
                f"{self.source} holds images that are not {CROP_SIZE}×{CROP_SIZE} crops. They "
                "are scaled and padded, not aligned. For the best accuracy pass --landmarks, or "
                "run 'mmhyperface crop'.",
                InputWarning,
                stacklevel=1,
            )
        return fit_crop(image)

    def digest(self) -> str:
        """Fingerprint the size of the set, and the labels and content of its checked images."""
        digest = hashlib.sha256(str(len(self)).encode())
        for index in tracked(spread(len(self), CHECKED_ON_OPENING), "Comparing the data"):
            digest.update(
                f" {self.label(index)} ".encode() + os.fsencode(Path(self.name(index)).name)
            )
            try:
                digest.update(self.encoded(index))
            except InputError:  # It is reported when it is used, or skipped on request.
                continue
        return digest.hexdigest()[:16]

    def index_bytes(self) -> Iterator[Any]:
        """Yield what is known of every image without reading it, as buffers."""
        yield self.labels

    def index_digest(self) -> str:
        """Fingerprint the rest of a set that ``digest`` only samples; empty for a smaller one."""
        if len(self) <= CHECKED_ON_OPENING:
            return ""
        digest = hashlib.sha256()
        for part in self.index_bytes():
            digest.update(part)
        return digest.hexdigest()[:16]

    def stored_in(self) -> Iterator[Path]:
        """Yield the files that hold the images."""
        yield self.source

    @cached_property
    def content_digest(self) -> str:
        """Fingerprint every byte of a set that ``digest`` only samples; empty for a smaller one."""
        return remembered_digest(self.stored_in)[:16] if len(self) > CHECKED_ON_OPENING else ""

    def outline_digest(self) -> str:
        """Fingerprint a sample and the index of what the faces are made from."""
        return self.digest() + self.index_digest()

    def source_digest(self) -> str:
        """Fingerprint all that the faces are made from. Some stored work has only its outline."""
        return self.outline_digest() + self.content_digest

    def require_labels(self) -> None:
        """Stop if an image belongs to nobody."""
        if (unlabelled := np.flatnonzero(self.labels == UNLABELLED)).size:
            raise InputError(
                f"{self.place(int(unlabelled[0]))} has no label ({len(unlabelled)} of {len(self)} "
                "images have none). Give each person a folder, or each line of the list a label."
            )

    def doubts(self) -> dict[str, str]:
        """Say, by kind, where the labels may not be what their author meant."""
        return {}

    def people(self) -> list[np.ndarray]:
        """Group the indices of the labelled images by person."""
        labelled = np.flatnonzero(self.labels != UNLABELLED)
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


class CroppedPhotos(FaceSet):
    """Another set's photos, each of which ``decode`` turns into a crop."""

    def __init__(self, photos: FaceSet) -> None:
        self._photos, self.source, self.labels = photos, photos.source, photos.labels

    def __len__(self) -> int:
        return len(self._photos)

    def name(self, index: int) -> str:
        return self._photos.name(index)

    def person(self, index: int) -> str | None:
        return self._photos.person(index)

    def place(self, index: int) -> str:
        return self._photos.place(index)

    def stored_in(self) -> Iterator[Path]:
        return self._photos.stored_in()

    def encoded(self, index: int) -> bytes:
        return encode_image(self.decode(index), ".png")


def sample_runs(size: int, count: int) -> np.ndarray:
    """Pick up to ``count`` indices in spread runs, as a person's images tend to lie together."""
    runs = np.array_split(np.arange(count := min(size, count)), math.ceil(count / _RUN))
    gaps = np.linspace(0, size - count, len(runs)).astype(np.int64)
    return np.concatenate([run + gap for run, gap in zip(runs, gaps, strict=True)])


def sample_people(faces: FaceSet, max_images: int) -> list[np.ndarray]:
    """Draw people with two images or more, in random order, up to ``max_images`` in all."""
    rng, chosen, room = np.random.default_rng(0), [], max_images
    people = [images for images in faces.people() if len(images) > 1]
    most = (
        len(faces)
        if len(faces) <= max_images
        else min(_MOST_IMAGES_A_PERSON, max(2, max_images // 20))
    )
    for person in rng.permutation(len(people)):
        if room < 2:
            break
        chosen.append(np.sort(rng.permutation(people[person])[: min(most, room)]))
        room -= len(chosen[-1])
    return chosen
