"""Filling and checking a distiller's teacher cache."""

import copy
import json
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_dist_info, is_main_process
from torch.nn.functional import adaptive_avg_pool2d, normalize
from torch.utils.data import DataLoader

from mmhyperface.compat.distributed import agreed, meet
from mmhyperface.datasets.access import probe
from mmhyperface.datasets.dataset import FaceDataset, collate_faces
from mmhyperface.datasets.sources.aligned import AlignedFaces
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.distillation.distiller import BEADistiller, Distiller
from mmhyperface.errors import InputError
from mmhyperface.fusion.rules import USUAL_FUSION
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.people import linkage
from mmhyperface.people.centers import group_sums
from mmhyperface.people.splitting import found_people
from mmhyperface.progress import progress_bar, tracked

_REPLAYED_IMAGES = 32
# In grey levels. OpenCV rounds a few pixels differently from one processor to the next.
_REPLAY_TOLERANCE = 0.5
_RULE_TOLERANCE = 1e-4


class OutdatedCacheError(InputError):
    """The folder holds another cache. ``origin`` names the one that is wanted."""

    origin: str


def _settings(value: Any) -> Any:
    """Describe a transform by its class and its attributes, as JSON can hold them."""
    if hasattr(value, "tolist"):
        return value.tolist()
    name = getattr(value, "__qualname__", type(value).__qualname__)
    return [name, {} if isinstance(value, type) else getattr(value, "__dict__", {})]


def _origin(model: Distiller, dataset: FaceDataset) -> dict[str, Any]:
    images = next(probe(dataset, _REPLAYED_IMAGES))["inputs"].float().mean(dim=1)
    origin = dict(
        teacher=model.origin,
        dim=model.target_size,
        data=dataset.faces.digest,
        augmentation=[dataset.transforms, dataset.view],
        replay=adaptive_avg_pool2d(images, 2).flatten().double().round(decimals=2),
    )
    if model.teacher is not None and isinstance(model, BEADistiller):
        origin["rule_outputs"] = model.teacher.rule_outputs
    return json.loads(json.dumps(origin, default=_settings))


def _same_data(made: dict[str, Any], faces: FaceSet) -> bool:
    """Earlier formats may hold only the digest's start, and named aligned photos by their crops."""
    if faces.digest.startswith(made["data"]):
        return True
    by_crops = made["format_version"] < 3 and isinstance(faces, AlignedFaces)
    return by_crops and vars(FaceSet)["digest"].func(faces).startswith(made["data"])


def _check(cache: TeacherCache, origin: dict[str, Any], dataset: FaceDataset) -> None:
    made = cache.manifest
    teachers = [dict(t, members=sorted(t["members"])) for t in (made["teacher"], origin["teacher"])]
    outputs = [own["rule_outputs"] for own in (made, origin) if "rule_outputs" in own]
    if teachers[0]["rule"] != teachers[1]["rule"]:
        fault = f"another type of teacher or another fusion rule, {teachers[0]['rule']}"
    elif teachers[0] != teachers[1]:
        fault = "other teachers, or for another kind of distiller"
    elif len(outputs) == 2 and not np.allclose(outputs[0], outputs[1], atol=_RULE_TOLERANCE):
        fault = "a fusion rule that gave other results under the same name"
    elif not _same_data(made, dataset.faces):
        fault = f"other data ({made['images']} images; {dataset.faces.source} has {len(dataset)})"
    elif made["augmentation"] != origin["augmentation"]:
        fault = "other augmentations"
    elif not np.allclose(made["replay"], origin["replay"], rtol=0, atol=_REPLAY_TOLERANCE):
        fault = "views that the augmentations do not replay (they must draw from numpy.random)"
    else:
        return
    error = OutdatedCacheError(
        f"The teacher cache {cache.path} was made from {fault}. Restore that setting, or give "
        "model.cache.path a new folder."
    )
    rule = teachers[1].pop("rule")
    wanted = [teachers[1], origin["data"], origin["augmentation"]]
    if rule != dict(type="BEATeacher", fusion=USUAL_FUSION):
        wanted += [rule, np.round(origin.get("rule_outputs", 0), 3).tolist()]
    error.origin = digest_weights({}, wanted)[:12]
    raise error


def fill_cache(model: Distiller, loader: DataLoader) -> int:
    """Check the cache and write what it lacks, sharing the work; return the new shards."""
    cache, dataset = model.cache, loader.dataset
    assert cache is not None
    if not isinstance(dataset, FaceDataset) or not isinstance(dataset[0, 0]["data_samples"], dict):
        raise InputError(
            "A teacher cache must replay each image's views, which only a FaceDataset without "
            "PackInputs can. Use one, or remove model.cache."
        )
    dataset = dataset.clean() if cache.clean else dataset
    origin = _origin(model, dataset)
    if cache.clean:
        origin["augmentation"] = "clean"
    if cache.manifest is None:
        meet()  # Everyone has seen that there is none.
        cache.start(len(dataset), is_main_process(), **origin)
    _check(cache, origin, dataset)
    cache.check_space()
    missing = agreed(list(cache.missing()))
    rank, world_size = get_dist_info()
    if shards := missing[rank::world_size]:
        _write_shards(model, dataset, loader, shards)
    meet()
    return len(missing)


def _write_shards(
    model: Distiller, dataset: FaceDataset, loader: DataLoader, shards: list[tuple[int, range]]
) -> None:
    assert model.cache is not None
    size = loader.batch_size or 128
    keys: Any = (
        [(index, view) for index in images[start : start + size]]
        for view, images in shards
        for start in range(0, len(images), size)
    )
    options: Any = dict(num_workers=loader.num_workers, collate_fn=collate_faces)
    batches = iter(DataLoader(dataset, batch_sampler=keys, **options))
    with progress_bar("Caching the teachers", sum(len(images) for _, images in shards)) as bar:
        for view, images in shards:
            parts = []
            for _ in range(0, len(images), size):
                parts.append(model.stored_target(next(batches)["inputs"].to(model.device)))
                bar.update(len(parts[-1][0]))
            mu, kappa = (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
            model.cache.write(view, images.start, mu, kappa)


def _towards_centers(cache: TeacherCache, indices: np.ndarray) -> np.ndarray:
    mu, kappa = (torch.from_numpy(cache.rows(indices, field)) for field in ("mu", "kappa"))
    _, rows, labels = found_people(mu, kappa)
    person = torch.from_numpy(labels).unique(return_inverse=True)[1]
    centers = normalize(group_sums(mu[rows] * kappa[rows, None], person)[0])
    mu[rows] = mu[rows].lerp(centers[person], cache.pull)
    return normalize(mu).numpy()


def pulled(cache: TeacherCache) -> TeacherCache:
    """Return the cache to train from: a whole one or, with a ``pull``, one that is made from it.

    People are looked for in the whole set or, if that is too large, in its longest possible runs.
    """
    if not cache.pull:
        return cache
    other, size = copy.copy(cache), cache.manifest["shard_size"]
    other.path = cache.path / f"pull_{cache.pull:g}"
    other.check_space()
    most = linkage.most_faces()
    step, count = max(1, most // size) * size, cache.manifest["images"]
    starts = agreed(sorted({images.start // step * step for _, images in other.missing()}))
    rank, world_size = get_dist_info()
    for start in tracked(starts[rank::world_size], "Finding people", "run"):
        indices = np.arange(start, min(start + step, count))
        runs = np.array_split(indices, -(-len(indices) // most))
        mu = np.concatenate([_towards_centers(cache, run) for run in runs])
        for first in range(0, len(indices), size):
            own = slice(first, first + size)
            other.write(0, start + first, mu[own], cache.rows(indices[own], "kappa"))
    meet()
    return other
