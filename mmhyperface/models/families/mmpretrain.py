"""A checkpoint of mmpretrain's, which carries its config as text. That text is never run."""

import re
from collections.abc import Mapping
from typing import Any

from mmhyperface.errors import InputError, located
from mmhyperface.io.config_text import read_config_text
from mmhyperface.models.families import Family, Weights
from mmhyperface.models.stock_preprocess import bare_name, preprocess_of, preprocessor_of
from mmhyperface.models.stock_recognizer import network_of
from mmhyperface.parts.stored import storable


def _config_text(weights: Weights) -> Any:
    meta = weights.content.get("meta") if isinstance(weights.content, dict) else None
    return meta.get("cfg") if isinstance(meta, dict) else None


def _by_registered_names(cfg: Any) -> Any:
    """A config of the newer style is saved with each class's whole path."""
    if isinstance(cfg, Mapping):
        return {key: _by_registered_names(item) for key, item in cfg.items()}
    if isinstance(cfg, list | tuple):
        return type(cfg)(map(_by_registered_names, cfg))
    return re.sub(r"^mmpretrain\.[\w.]+\.", "mmpretrain.", cfg) if isinstance(cfg, str) else cfg


def _translate(weights: Weights) -> tuple[dict[str, Any], dict[str, Any]]:
    base = _by_registered_names(weights.config or read_config_text(_config_text(weights)))
    if not isinstance(model := base.get("model"), Mapping):
        raise InputError(
            f"The config in {weights.path} has no model in plain settings, and it is never run. "
            "Pass its file to 'mmhyperface convert --config'."
        )
    if bare_name(model) == "FaceRecognizer":  # Earlier releases needed a hook to leave a record.
        kept = {k: model[k] for k in ("backbone", "neck", "kappa_head", "preprocess") if k in model}
        return storable(kept), weights.state
    with located(weights.path):
        preprocess = preprocess_of(base, preprocessor_of(base))
    if "size" in weights.preprocess:
        preprocess["resize"] = None
    stock, preprocess = dict(model=storable(network_of(model))), preprocess | weights.preprocess
    return dict(type="StockRecognizer", base=stock, preprocess=preprocess), weights.state


FAMILY = Family(
    "mmpretrain",
    lambda weights: bool(weights.state and (weights.config or _config_text(weights))),
    _translate,
)
