"""The config that a checkpoint carries: plain data that names only registered model parts.

A registry imports any dotted ``type`` that it does not know, and ``init_cfg`` can fetch and
unpickle a file. Neither may be reachable from a checkpoint.
"""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.registry import MODELS as ROOT_MODELS, Registry

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import plain
from mmhyperface.parts import require_mmpretrain
from mmhyperface.registry import MODELS

# Arguments that name other files. They matter only before the first step of training.
_LOADING_KEYS = ("init_cfg", "pretrained", "pretrained_cfg", "centers_from", "prototype")
_HEADS = (
    *("cls_head", "linear_head", "margin_head", "stacked_head", "multi_label_linear_head"),
    *("vision_transformer_head", "deit_head", "efficientformer_head", "levit_head", "vig_head"),
    *("conformer_head", "multi_label_cls_head"),
)
_UPSTREAM_PARTS = (
    "torch.nn.",
    "mmcv.cnn.bricks.",
    "mmengine.utils.dl_utils.parrots_wrapper",  # SyncBN.
    "mmpretrain.models.backbones.",
    "mmpretrain.models.selfsup.mocov3",  # Its ViT is a backbone too.
    "mmpretrain.models.necks.",
    "mmpretrain.models.classifiers.image",
    "mmpretrain.models.retrievers.image2image",
    *(f"mmpretrain.models.heads.{name}" for name in _HEADS),
    "mmpretrain.models.utils.norm",
    "mmpretrain.models.utils.swiglu_ffn",
)
_UPSTREAM_PACKAGES = ("mmengine", "mmcv", "mmpretrain")


def _is_loading_key(key: Any, value: Any) -> bool:
    named = key in _LOADING_KEYS or str(key).endswith("_path")
    return named or (key == "margins" and isinstance(value, str))


def storable(cfg: Any) -> Any:
    """Copy a config as plain data, with classes by name and without paths to other files."""
    if isinstance(cfg, list | tuple):
        return plain(type(cfg)(storable(item) for item in cfg))
    if not isinstance(cfg, Mapping):
        return plain(cfg)
    stored = {key: storable(item) for key, item in cfg.items() if not _is_loading_key(key, item)}
    if callable(stored.get("type")):
        stored["type"] = _registered_name(stored["type"])
    return stored


def _registered_name(part: Any) -> str:
    for registry in (MODELS, ROOT_MODELS, *ROOT_MODELS.children.values()):
        for name, registered in registry.module_dict.items():
            if registered is part:
                return name if registry in (MODELS, ROOT_MODELS) else f"{registry.scope}.{name}"
    raise InputError(
        f"{part} is not registered, so a checkpoint could not rebuild it. Decorate it with "
        "@mmhyperface.registry.MODELS.register_module()."
    )


def check_stored(cfg: Any, source: str | Path) -> None:
    """Stop unless building ``cfg`` would only call registered model parts."""
    if isinstance(cfg, list | tuple):
        for item in cfg:
            check_stored(item, source)
    elif isinstance(cfg, Mapping):
        for key, item in cfg.items():
            if _is_loading_key(key, item) or (key == "_scope_" and _scope(item) is None):
                raise InputError(
                    f"{source} was not opened: its model sets {key}, which could load other "
                    "files. mmhyperface never writes that; ask for the original checkpoint."
                )
            if key == "type" and not is_model_part(item):
                raise InputError(
                    f"{source} is built from {item!r}, which is not a registered model part. "
                    "If it is yours, import its module first (--custom-imports MODULE)."
                )
            check_stored(item, source)


def _scope(name: Any) -> Registry | None:
    if name == "mmpretrain":
        require_mmpretrain("a model's parts")
        importlib.import_module("mmpretrain.models")
    return ROOT_MODELS.children.get(name) if isinstance(name, str) else None


def is_model_part(name: Any) -> bool:
    MODELS.import_from_location()
    if not isinstance(name, str):
        return False
    scope, _, key = name.rpartition(".")
    if not scope and key in MODELS.module_dict:
        return True
    upstream = _scope(scope or "mmpretrain")
    registries = [upstream] if scope else [ROOT_MODELS, upstream]
    found = [r.module_dict[key] for r in registries if r is not None and key in r.module_dict]
    return bool(found) and all(
        part.__module__.startswith(_UPSTREAM_PARTS)
        or part.__module__.partition(".")[0] not in _UPSTREAM_PACKAGES
        for part in found
    )
