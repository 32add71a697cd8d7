"""Validating on the ``.bin`` files that lie beside a training pack."""

import copy
from pathlib import Path
from typing import Any

from mmhyperface.datasets.dataset import source_of
from mmhyperface.datasets.sources.bins import read_bin
from mmhyperface.errors import InputError

_BINS = "[!.]*.bin"


def _find_bins(dataset: Any) -> tuple[Path, dict[str, str], list[str]]:
    source = source_of(dataset.get("data_root"), dataset.get("ann_file"))
    folder, sets, faults = source if source.is_dir() else source.parent, {}, []
    if dataset.get("data_root") and not any(
        folder.glob(_BINS)
    ):  # A list may lie far from its pack.
        folder = source_of(dataset["data_root"], None)
    for path in sorted(folder.glob(_BINS)):
        try:
            read_bin(path)
            sets[path.stem] = path.name
        except InputError as error:
            faults.append(f"{error} Until then, it is not validated on.")
    return folder, sets, faults


def with_bins(cfg: Any) -> tuple[Any, list[str]]:
    """Return a config that does what its ``validate_on_bins`` asks for, and any warnings.

    One that speaks of a ``val_dataloader``, even to set it to ``None``, stays as it is.
    """
    loader = cfg.get("train_dataloader")
    if not (cfg.get("validate_on_bins") and loader) or "val_dataloader" in cfg:
        return cfg, []
    folder, sets, faults = _find_bins(loader["dataset"])
    if not sets:
        return cfg, [*faults, f"{folder} holds no .bin such as lfw.bin, so nothing is validated."]
    cfg = copy.deepcopy(cfg)
    cfg["val_dataloader"] = dict(
        batch_size=loader.get("batch_size", 128),
        num_workers=loader.get("num_workers", 0),
        dataset=dict(type="mmhyperface.FaceSets", data_root=str(folder), sets=sets),
        sampler=dict(type="DefaultSampler", shuffle=False),
    )
    cfg["val_evaluator"], cfg["val_cfg"] = dict(type="mmhyperface.BinsMetric"), {}
    if (saver := (cfg.get("default_hooks") or {}).get("checkpoint")) and "save_best" not in saver:
        saver.update(save_best="mean_accuracy", rule="greater")
    return cfg, faults
