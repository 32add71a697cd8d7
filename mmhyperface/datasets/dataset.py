"""The dataset: a set of faces, and replayable random views of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from mmhyperface.errors import InputError
from mmhyperface.formats.faces import FaceSet, open_faces
from mmhyperface.registry import DATASETS, TRANSFORMS

Key = int | tuple[int, int]
"""An image's index, perhaps with the number of the view to draw."""


@contextmanager
def _own_random_state() -> Iterator[None]:
    state = np.random.get_state()
    try:
        yield
    finally:
        np.random.set_state(state)


@DATASETS.register_module()
class FaceDataset(Dataset):
    """Faces from a folder of people or from a list file, as 112×112 RGB bytes.

    Transforms draw from ``numpy.random``, which is seeded from the image and the view that
    ``FaceSampler`` asks for. So a view is the same on any number of workers or processes.

    Args:
        data_root: Without ``ann_file``, a folder with one folder a person. With it, where the
            list and its paths are looked for.
        ann_file: A list of ``path label`` lines.
        pipeline: Transforms of ``results["img"]``, an RGB ``uint8`` array ``(112, 112, 3)``.
        view: Draw this view of every image, always: for test sets with random damage.
    """

    def __init__(
        self,
        data_root: str | None = None,
        ann_file: str | None = None,
        pipeline: Sequence[Any] = (),
        view: int | None = None,
    ) -> None:
        if not data_root and not ann_file:
            raise InputError("FaceDataset needs a data_root, an ann_file or both.")
        source = Path(data_root or "").expanduser() / Path(ann_file or "").expanduser()
        if not source.exists():
            raise InputError(
                f"{source} does not exist (looked from {Path.cwd()}). Say where the data is with "
                "--cfg-options data_root=DIR, or first run the command that prepares it."
            )
        self.faces: FaceSet = open_faces(source, data_root or None)
        self.transforms = [step if callable(step) else TRANSFORMS.build(step) for step in pipeline]
        self.view = view

    @property
    def metainfo(self) -> dict[str, Any]:
        return dict(images=len(self.faces), num_classes=self.faces.num_classes)

    def __len__(self) -> int:
        return len(self.faces)

    def __getitem__(self, key: Key) -> dict[str, Any]:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[Key]) -> list[dict[str, Any]]:
        drawn = int(np.random.randint(1 << 31)) if self.transforms else 0
        with _own_random_state():
            return [self._load(*(key if isinstance(key, tuple) else (key, drawn))) for key in keys]

    def _load(self, index: int, view: int) -> dict[str, Any]:
        results = dict(img=self.faces.read(index))
        if self.transforms:
            np.random.seed([index, *divmod(view if self.view is None else self.view, 1 << 32)])
        for transform in self.transforms:
            results = transform(results)
        samples = dict(label=int(self.faces.labels[index]), index=index)
        image = torch.from_numpy(np.ascontiguousarray(results["img"])).permute(2, 0, 1)
        return dict(inputs=image, data_samples=samples)

    def probe(self, count: int, batch_size: int = 64) -> Iterator[dict[str, Any]]:
        """Yield batches of up to ``count`` evenly spread images, the same in every process."""
        indices = np.linspace(0, len(self) - 1, min(count, len(self))).astype(int).tolist()
        for start in range(0, len(indices), batch_size):
            keys = [(index, 0) for index in indices[start : start + batch_size]]
            yield default_collate(self.__getitems__(keys))
