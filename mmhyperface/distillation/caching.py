"""Filling and checking a distiller's teacher cache."""

import json
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, is_main_process
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils.data import BatchSampler, DataLoader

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
from mmhyperface.progress import progress_bar

_REPLAYED_IMAGES = 32
# In grey levels. OpenCV rounds a few pixels differently from one processor to the next.
_REPLAY_TOLERANCE = 0.5
_RULE_TOLERANCE = 1e-4
Known = dict[int, tuple[np.ndarray, float]]
"""The μ and κ of some images, by their indices."""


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


def fill_cache(model: Distiller, loader: DataLoader, known: Known | None = None) -> int:
    """Check the cache and write what it lacks, sharing the work; return the new shards.

    The teachers are not run again on images whose targets are ``known``.
    """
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
        meet()  # Every process has now found no manifest, so the first may write one.
        cache.start(len(dataset), is_main_process(), **origin)
    _check(cache, origin, dataset)
    cache.check_space()
    missing = agreed(list(cache.missing()))
    rank, world_size = get_dist_info()
    if shards := missing[rank::world_size]:
        _write_shards(model, dataset, loader, shards, known or {})
    meet()
    return len(missing)


def _write_shards(
    model: Distiller,
    dataset: FaceDataset,
    loader: DataLoader,
    shards: list[tuple[int, range]],
    known: Known,
) -> None:
    assert model.cache is not None
    size = loader.batch_size or 128
    keys: Any = (
        [(index, view) for index in run]
        for view, images in shards
        for run in BatchSampler([n for n in images if n not in known], size, drop_last=False)
    )
    options: Any = dict(num_workers=loader.num_workers, collate_fn=collate_faces)
    batches = DataLoader(dataset, batch_sampler=keys, **options)
    targets = (model.stored_target(batch["inputs"].to(model.device)) for batch in batches)
    new = (
        row for mu, kappa in targets for row in zip(mu.cpu().numpy(), kappa.tolist(), strict=True)
    )
    with progress_bar("Caching the teachers", sum(len(images) for _, images in shards)) as bar:
        for view, images in shards:
            rows = []
            for index in images:
                rows.append(known[index] if index in known else next(new))
                bar.update()
            model.cache.write(view, images.start, *map(np.array, zip(*rows, strict=True)))
