"""Naming a piece of work by all that decides its result."""

import hashlib
import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from mmhyperface.engine.configs import datasets_in
from mmhyperface.io.digests import digest_files
from mmhyperface.io.hub import local_file, on_hub
from mmhyperface.parts import build_part
from mmhyperface.registry import DATASETS

_VERSION = dict(way=3)
"""The version of the stamps, under the key that stored ones were made with. Raising the number
has all finished work done again."""
_SOURCE = "data_root", "ann_file", "landmarks", "sets", "columns", "detector", "person_level"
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
    "tempering",  # The hook; it changes no weights.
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


def _essence(value: Any) -> Any:
    """Reduce settings to what decides a result, with files by content rather than by path."""
    if isinstance(value, Mapping):
        return {str(key): _essence(item) for key, item in value.items() if key not in _INCIDENTAL}
    if isinstance(value, list | tuple):
        return [_essence(item) for item in value]
    if not isinstance(value, str):
        return value
    value = str(local_file(value)) if on_hub(value) else value
    if "." in value and os.path.isfile(path := Path(os.path.expanduser(value))):
        return _digest_file(path.resolve(), (path.stat().st_size, path.stat().st_mtime_ns))
    return _SCOPED.get(value, value)


def _spell_out_cycle(essence: dict[str, Any]) -> None:
    """Stamp our cycle as MMEngine's with the same peak, so that finished stages stay finished."""
    cycle = essence.get("param_scheduler")
    if isinstance(cycle, dict) and cycle.get("type") == "mmhyperface.OneCycleLR":
        cycle["type"] = "OneCycleLR"
        cycle.setdefault("eta_max", essence["optim_wrapper"]["optimizer"].get("lr"))
        if not (essence.get("auto_scale_lr") or {}).get("enable"):
            essence.pop("auto_scale_lr", None)


class Stamper:
    """Stamps settings together with their data, reading each dataset once."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def digest_data(self, dataset: Mapping[str, Any]) -> str:
        key = repr([dataset.get(name) for name in _SOURCE])
        if key not in self._digests:
            self._digests[key] = build_part(dict(dataset, pipeline=()), DATASETS).faces.digest
        return self._digests[key]

    def __call__(self, settings: Mapping[str, Any]) -> str:
        essence = _essence({**settings, **_VERSION})
        essence.get("env_cfg", {}).get("dist_cfg", {}).pop("timeout", None)
        _spell_out_cycle(essence)
        data = [self.digest_data(own) for own in datasets_in(settings)]
        text = json.dumps([essence, data], sort_keys=True, default=repr)
        return hashlib.sha256(text.encode()).hexdigest()[:12]
