"""The dataset: a set of faces, and replayable random views of them."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mmengine.dataset
import numpy as np
import torch
from mmengine.dataset import Compose
from torch.utils.data import Dataset, default_collate

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import JoinedFaces
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.io.list_columns import Columns
from mmhyperface.io.people import Level
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.parts import build_part
from mmhyperface.registry import DATASETS, TRANSFORMS

_MOST_SKIPPED_IN_A_ROW = 100

Key = int | tuple[int, int]
"""An image's index, perhaps with the number of the view to draw."""


@contextmanager
def own_random_state() -> Iterator[None]:
    state = np.random.get_state()
    try:
        yield
    finally:
        np.random.set_state(state)


class _Sample(dict[str, Any]):
    """One image's row of ``Samples``."""

    def numpy(self) -> Any:
        """What mmpretrain's ``browse_dataset.py`` draws."""
        from mmpretrain.structures import DataSample

        return DataSample().set_gt_label([self["label"]] * (self["label"] >= 0)).numpy()


class _Items(Sequence[dict[str, Any]]):
    """Images as the pipeline left them. ``collate_faces`` stacks these without making items."""

    def __init__(self, results: list[dict[str, Any]], columns: dict[str, Sequence[Any]]) -> None:
        self.results, self.columns = results, columns

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, row: Any) -> Any:
        if "inputs" in (results := self.results[row]):  # For mmpretrain's models, which expect BGR.
            return dict(results, inputs=results["inputs"].flip(0))
        inputs = torch.from_numpy(np.ascontiguousarray(results["img"]).transpose(2, 0, 1))
        samples = _Sample({key: column[row] for key, column in self.columns.items()})
        return dict(inputs=inputs, data_samples=samples)


def collate_faces(items: Sequence[Any]) -> Any:
    """``default_collate``, leaving decoded images with their channels last, as networks want."""
    if not isinstance(first := items[0], dict):
        return default_collate(list(items))
    if not isinstance(first.get("data_samples"), _Sample):  # torch's refuses a ``DataSample``.
        return mmengine.dataset.default_collate(list(items))
    if isinstance(items, _Items):
        images = [torch.from_numpy(np.ascontiguousarray(own["img"])) for own in items.results]
        rest = dict(
            data_samples=_Sample(
                {k: torch.from_numpy(np.array(c)) for k, c in items.columns.items()}
            )
        )
    else:
        columns = {key: [item[key] for item in items] for key in first}
        images = [image.permute(1, 2, 0) for image in columns.pop("inputs")]
        rest = {key: default_collate(column) for key, column in columns.items()}
    return dict(inputs=default_collate(images).permute(0, 3, 1, 2), **rest)


def source_of(data_root: str | None, ann_file: str | None) -> Path:
    """The folder or file that a dataset's settings name."""
    return Path(data_root or "").expanduser() / Path(ann_file or "").expanduser()


def _open(data_root: str | None, ann_file: str | None, **options: Any) -> FaceSet:
    if not data_root and not ann_file:
        raise InputError("FaceDataset needs a data_root, an ann_file or both.")
    if not (source := source_of(data_root, ann_file)).exists():
        raise InputError(
            f"{source} does not exist (looked from {Path.cwd()}). Say where the data is with "
            "--cfg-options data_root=DIR, or test_root=DIR for a recipe's separate test set; or "
            "first run the command that prepares it."
        )
    # Other sizes are accepted here, because a network learns the framing that it trains on.
    faces = open_faces(source, data_root or None, aligned=True, **options)
    with suppress(InputError):  # A damaged image is reported when it is read.
        if faces.decode(0).shape[:2] != (CROP_SIZE, CROP_SIZE):
            warn(f"The images of {source} are scaled and padded. If they are photos, run 'crop'.")
    return faces


@DATASETS.register_module()
class FaceDataset(Dataset):
    """Faces from a folder of people, a list file or a RecordIO pack, as 112×112 RGB bytes.

    Transforms draw from ``numpy.random``, which is seeded from the image and the view that
    ``FaceSampler`` asks for. So a view is the same on any number of workers or processes.

    Args:
        data_root: Without ``ann_file``, a folder with one folder a person, or with a
            ``train.rec``. With it, where that file and a list's paths are looked for.
        ann_file: A list of ``path label`` lines, a ``.rec`` or a ``.bin``.
        pipeline: Transforms of ``results["img"]``, an RGB ``uint8`` array ``(112, 112, 3)``. If
            it ends in mmpretrain's ``PackInputs``, the items suit mmpretrain's own models.
        view: Draw this view of every image, always: for test sets with random damage.
        skip_damaged: Train on the next image in place of one that cannot be read. The log
            counts them.
        landmarks: Align photos by this file of ``image x1 y1 … x5 y5`` lines.
        columns: A list's columns of images and of labels, by heading or by number from 1.
        detector: Align photos by this, as for ``open_faces``. One with no face or several is
            skipped. For a long run, ``crop`` the photos once instead.
        person_level: In nested folders, which is the person, as for ``open_faces``.

    Attributes:
        num_classes: Set for training with labels; a label that reaches it is an error.
        cache: Set for distilling from a cache; each image then comes with its target.
    """

    def __init__(
        self,
        data_root: str | None = None,
        ann_file: str | None = None,
        pipeline: Sequence[Any] = (),
        view: int | None = None,
        skip_damaged: bool = False,
        landmarks: str | None = None,
        columns: Columns = None,
        detector: str | None = None,
        person_level: Level = None,
    ) -> None:
        options: Any = dict(landmarks=landmarks, detector=detector, person_level=person_level)
        faces = _open(data_root, ann_file, columns=columns, skip_damaged=skip_damaged, **options)
        self._set_up(faces, pipeline, view)

    def _set_up(self, faces: FaceSet, pipeline: Sequence[Any], view: int | None) -> None:
        self.pipeline = Compose([s if callable(s) else build_part(s, TRANSFORMS) for s in pipeline])
        self.faces, self.view, self.has_gaps = faces, view, faces.has_gaps
        self.num_classes: int | None = None
        self.cache: TeacherCache | None = None

    @property
    def transforms(self) -> list[Any]:
        return self.pipeline.transforms

    @property
    def metainfo(self) -> dict[str, Any]:
        return dict(images=len(self.faces))

    def __len__(self) -> int:
        return len(self.faces)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Key) -> dict[str, Any]:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[Key]) -> Sequence[dict[str, Any]]:
        drawn = int(np.random.randint(1 << 31)) if self.transforms else 0
        asked = [key[0] if isinstance(key, tuple) else key for key in keys]
        views = [key[1] if isinstance(key, tuple) else drawn for key in keys]
        views = views if self.view is None else [self.view] * len(keys)
        # Each step is taken for all the images in turn, which keeps its code in the cache.
        indices, images = zip(*map(self._read, asked), strict=True)
        labels = [*map(self.faces.label, indices)]
        self.check_label(indices[labels.index(highest := max(labels))], highest)
        columns: dict[str, Sequence[Any]] = dict(label=labels, index=indices)
        if self.has_gaps:
            columns["skipped"] = [-1 if a == b else a for a, b in zip(asked, indices, strict=True)]
        if self.cache is not None:
            stored = [view % (1 << 32) % self.cache.views for view in views]
            views = views if self.cache.clean else stored
            mu, kappa = zip(*map(self.cache.read, stored, indices), strict=True)
            columns.update(teacher_mu=mu, teacher_kappa=[*np.array(kappa, np.float32)])
        results = [
            dict(img=image, gt_label=label, sample_idx=index)
            for image, label, index in zip(images, labels, indices, strict=True)
        ]
        if self.transforms:
            seeds = np.array(
                [(n, *divmod(v, 1 << 32)) for n, v in zip(indices, views, strict=True)]
            )
            with own_random_state():
                for row, seed in enumerate(seeds):
                    np.random.seed(seed)
                    results[row] = self.pipeline(results[row])
        return _Items(results, columns)

    def _read(self, index: int) -> tuple[int, np.ndarray]:
        """Read an image or, if skipping is allowed, the next that is sound."""
        for candidate in range(index, index + _MOST_SKIPPED_IN_A_ROW) if self.has_gaps else ():
            with self.faces.skipping():
                return candidate % len(self), self.faces.read(candidate % len(self))
        return index, self.faces.read(index)

    def check_label(self, index: int, label: int) -> None:
        if self.num_classes is not None and label >= self.num_classes:
            raise InputError(
                f"{self.faces.place(index)}: label {label} is out of range for num_classes="
                f"{self.num_classes}. Number the people from 0, or set num_classes to "
                f"{label + 1} or more."
            )

    def clean(self) -> "FaceDataset":
        """The same faces, with no transforms and no cache."""
        other = copy.copy(self)
        other.pipeline, other.cache = Compose([]), None
        return other

    def batches(self, indices: Iterable[int], batch_size: int = 64) -> Iterator[dict[str, Any]]:
        """Yield the first view of some images, the same in every process."""
        keys = [(index, 0) for index in indices]
        for start in range(0, len(keys), batch_size):
            yield collate_faces(self.__getitems__(keys[start : start + batch_size]))


@DATASETS.register_module()
class FaceSets(FaceDataset):
    """Several named test sets in one dataloader, which the metrics score apart.

    Args:
        sets: By name, each set's path, or its ``data_root``, ``ann_file``, ``landmarks`` and
            ``columns``.
        data_root: Where the sets' paths, and their own ``data_root`` and ``landmarks``, start.
        pipeline: As for ``FaceDataset``.
        view: As for ``FaceDataset``.
    """

    def __init__(
        self,
        sets: Mapping[str, str | Mapping[str, Any]],
        data_root: str | None = None,
        pipeline: Sequence[Any] = (),
        view: int | None = None,
    ) -> None:
        if not isinstance(sets, Mapping) or not sets:
            raise InputError(f"FaceSets needs sets like dict(lfw='lfw.bin'), not {sets!r}.")
        root, opened = Path(data_root or "").expanduser(), {}
        for name, where in sets.items():
            if isinstance(where, Mapping):
                own = str(root / where.get("data_root", ""))
                options = {key: where.get(key) for key in ("landmarks", "columns", "person_level")}
                options["landmarks"] = options["landmarks"] and root / options["landmarks"]
                opened[name] = _open(own, where.get("ann_file"), **options)
            else:
                opened[name] = _open(None, str(root / Path(where).expanduser()))
        self._set_up(JoinedFaces(opened), pipeline, view)
