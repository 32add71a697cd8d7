"""The order of training images."""

from collections.abc import Iterable, Iterator, Sized
from functools import cached_property
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from mmhyperface.errors import InputError
from mmhyperface.registry import DATA_SAMPLERS

_WORST_SHARE = 0.03


@DATA_SAMPLERS.register_module()
class FaceSampler(Sampler):
    """Deal one endless stream of shuffled passes over the data to all processes.

    Each item is ``(index, view)``, and follows from the seed and its place in the stream. So
    two processes with half the batch each see exactly what one process sees.

    Args:
        dataset: Passed by the Runner.
        epoch_size: Images in an epoch, over all processes; by default, the whole dataset.
        seed: Passed by the Runner.

    Attributes:
        skipped: How many of this process's items to leave out at the start of an epoch.
        multiple: Each process's epoch is cut down to a multiple of this.
    """

    def __init__(
        self, dataset: Sized, epoch_size: int | None = None, seed: int | None = None
    ) -> None:
        if epoch_size is not None and epoch_size < 1:
            raise InputError(f"epoch_size must be positive, not {epoch_size}.")
        self.rank, self.world_size = get_dist_info()
        self.size = len(dataset)
        self.epoch_size = epoch_size or self.size
        self.seed = int(sync_random_seed() if seed is None else seed)
        self.epoch = self.skipped = 0
        self.multiple = 1

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.epoch_size // (self.world_size * self.multiple) * self.multiple

    def __iter__(self) -> Iterator[tuple[int, int]]:
        start = self.epoch * self.epoch_size + self.rank
        positions = range(start, start + len(self) * self.world_size, self.world_size)
        for position, number, index in self._dealt(positions[self.skipped :]):
            yield index, self._view(number, position)

    def _dealt(self, positions: Iterable[int]) -> Iterator[tuple[int, int, int]]:
        """Yield each place in the stream, the number of its pass, and what lies there."""
        shuffled, order = -1, np.empty(0, dtype=np.int32)
        for position in positions:
            number, place = divmod(position, self.size)
            if number != shuffled:
                shuffled = number
                order = self._pass(rng := np.random.default_rng([self.seed, number]))
                rng.shuffle(order)
            yield position, number, int(order[place])

    def _pass(self, rng: np.random.Generator) -> np.ndarray:
        """The images of one pass."""
        return np.arange(self.size, dtype=np.int32)

    def _view(self, number: int, position: int) -> int:
        return (self.seed << 32) + number


@DATA_SAMPLERS.register_module()
class UnsureSampler(FaceSampler):
    """Deal a face the more often, the lower its κ is in a distiller's cache.

    Errors are made on such faces, and most sets have few of them.

    Args:
        dataset: Passed by the Runner.
        power: A face's chance goes by ``κ^−power``. With 0, all have the same.
        leave_out: A file with the indices of images that are never dealt, one a line.
        epoch_size: As for ``FaceSampler``.
        seed: Passed by the Runner.
    """

    def __init__(
        self,
        dataset: Any,
        power: float = 2.0,
        leave_out: str | None = None,
        epoch_size: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, epoch_size, seed)
        self.dataset, self.power, self.leave_out = dataset, power, leave_out

    @cached_property
    def _ends(self) -> np.ndarray:
        if (cache := getattr(self.dataset, "cache", None)) is None:
            raise InputError("UnsureSampler reads κ from the teacher cache. Set model.cache.")
        chances = cache.rows(np.arange(self.size), "kappa").astype(float).clip(min=1) ** -self.power
        # The very worst are often no faces at all.
        chances = chances.clip(max=np.quantile(chances, 1 - _WORST_SHARE))
        if self.leave_out:
            chances[np.loadtxt(self.leave_out, np.int64)] = 0
        return np.cumsum(chances)

    def _pass(self, rng: np.random.Generator) -> np.ndarray:
        marks = (np.arange(self.size) + rng.random()) * self._ends[-1] / self.size
        return np.searchsorted(self._ends, marks)

    def _view(self, number: int, position: int) -> int:
        """A face can come several times in a pass, and should look new each time."""
        return (self.seed << 32) + position % (1 << 32)


@DATA_SAMPLERS.register_module()
class PersonSampler(FaceSampler):
    """Deal runs of one person's images, for losses on same-person pairs.

    People with two images or more take turns. One with too few for a run repeats some, in other
    views. Make the batch size a multiple of the run.

    Args:
        dataset: Passed by the Runner.
        images_a_person: The length of a run.
        epoch_size: As for ``FaceSampler``.
        seed: Passed by the Runner.
    """

    def __init__(
        self,
        dataset: Any,
        images_a_person: int = 4,
        epoch_size: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, epoch_size, seed)
        self.run = images_a_person
        self.people = [images for images in dataset.faces.people() if len(images) > 1]
        self.size = len(self.people)  # The shuffled order is of people, not images.
        if self.run < 2 or not self.people:
            raise InputError(
                f"PersonSampler needs images_a_person of 2 or more, and people with two images; it "
                f"has {self.run}, and {dataset.faces.source} has {len(self.people)} such people."
            )

    def __iter__(self) -> Iterator[tuple[int, int]]:
        first = self.epoch * (self.epoch_size // self.run + self.world_size) + self.rank
        items = range(self.skipped, len(self))
        runs = self._dealt(first + item // self.run * self.world_size for item in items)
        for item, (run, number, person) in zip(items, runs, strict=True):
            images = np.random.default_rng([self.seed, run, 1]).permutation(self.people[person])
            within = item % self.run
            yield int(images[within % len(images)]), (self.seed << 32) + number * self.run + within
