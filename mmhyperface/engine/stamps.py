"""Naming a piece of work by all that decides its result."""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from mmhyperface.engine.configs import datasets_in
from mmhyperface.io.digests import digest_files
from mmhyperface.io.hub import local_file, on_hub
from mmhyperface.registry import DATASETS

_SOURCE = "data_root", "ann_file", "landmarks", "sets", "columns"
# Settings that cannot change a result.
_INCIDENTAL = {
    "data_root",
    "launcher",
    "log_level",
    "num_workers",
    "persistent_workers",
    "path",  # Of a teacher cache, which is checked against its origin.
    "pin_memory",
    "quiet",
    "resume",
    "tempering",  # The hook, which leaves the weights as they are.
    "test_root",
    "validate_on_bins",
    "work_dir",
}
# Shipped configs give these with their scope, so that mmpretrain's tools find them too.
_SCOPED = {
    f"mmhyperface.{name}": name
    for name in ("FaceRecognizer", "BEADistiller", "BaselineDistiller", "FaceDataset", "FaceSets")
}


@cache
def _digest_file(path: Path, version: tuple[int, int]) -> str:
    return digest_files([path])


def _essence(value: Any, earlier: bool = False) -> Any:
    """Reduce settings to what decides a result, with files by content rather than by path.

    ``earlier`` reads them as before the recipes mixed precision and spared the classifier.
    """
    if isinstance(value, Mapping):
        left_out = _INCIDENTAL | ({"clip_classifier"} if earlier else set())
        return {str(k): _essence(v, earlier) for k, v in value.items() if k not in left_out}
    if isinstance(value, list | tuple):
        return [_essence(item, earlier) for item in value]
    if earlier and isinstance(value, str) and value == "mmhyperface.GpuAmpOptimWrapper":
        return "OptimWrapper"
    if isinstance(value, str) and on_hub(value):
        value = str(local_file(value))
    if (
        isinstance(value, str)
        and "." in value
        and os.path.isfile(path := os.path.expanduser(value))
    ):
        status = Path(path).stat()
        return _digest_file(Path(path).resolve(), (status.st_size, status.st_mtime_ns))
    return _SCOPED.get(value, value) if isinstance(value, str) else value


class Stamper:
    """Stamps settings together with their data, reading each dataset once."""

    def __init__(self) -> None:
        self._digests: dict[str, tuple[str, str, str]] = {}

    def digest_data(self, dataset: Mapping[str, Any]) -> tuple[str, str, str]:
        key = repr([dataset.get(name) for name in _SOURCE])
        if key not in self._digests:
            faces = DATASETS.build(dict(dataset, pipeline=())).faces
            self._digests[key] = faces.digest(), faces.index_digest(), faces.content_digest
        return self._digests[key]

    def __call__(self, settings: Mapping[str, Any], parts: int = 3, earlier: bool = False) -> str:
        data = ["".join(self.digest_data(own)[:parts]) for own in datasets_in(settings)]
        text = json.dumps([_essence(settings, earlier), data], sort_keys=True, default=repr)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def in_use(self, settings: Mapping[str, Any], used: Callable[[str], bool]) -> str:
        """The stamp, unless there is work that an earlier release stamped in its own way."""
        untimed = copy.deepcopy(dict(settings))
        untimed.get("env_cfg", {}).get("dist_cfg", {}).pop("timeout", None)
        stamps = [self(own, parts, True) for own in (settings, untimed) for parts in (1, 2)]
        stamps.append(self(dict(untimed, way=3)))
        return next(filter(used, stamps), stamps[-1])
