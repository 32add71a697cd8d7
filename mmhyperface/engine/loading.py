"""Fitting an earlier stage's weights, or a run's own, to the model that is about to train."""

from typing import Any

import torch
from mmengine.logging import print_log

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import RECORD
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.recognizer import Recognizer, State
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.models.storage import check_fit

_OPTIONAL = "classifier", "margin", "kappa_head"


def _shapes(state: State) -> dict[str, Any]:
    return {key: tuple(value.shape) for key, value in state.items()}


def _fitting_parts(model: Recognizer, given: dict[str, Any], wanted: dict[str, Any]) -> set[str]:
    """A new stage may add or drop a head, change its margin, and start anew for new people."""
    parts = {part for part in _OPTIONAL if given[part] and wanted[part]}
    if _shapes(given["margin"]) != _shapes(wanted["margin"]):
        parts -= {"margin"}
    if "classifier" in parts:
        shapes = [[*_shapes(side["classifier"]).values()] for side in (given, wanted)]
        other = _shapes(given["classifier"]) != _shapes(wanted["classifier"])
        if getattr(model.head, "centers_from", None) or (other and not model.classifier_frozen):
            print_log("The checkpoint's classifier is not used.", "current")
            parts.remove("classifier")
        elif shapes[0] != shapes[1]:
            raise InputError(
                "it has centres for {} people in {} dimensions, and the model needs {} in {}. Use "
                "the data and the settings that it was trained with.".format(
                    *max(shapes[0], key=len), *max(shapes[1], key=len)
                )
            )
    return parts


def fit_weights(model: Recognizer, checkpoint: dict[str, Any], exact: bool) -> set[str]:
    """Complete a checkpoint's weights for ``model``, and return the parts that they bring."""
    model.make_room(stored := checkpoint["state_dict"])
    own, ours = model.state_dict(), RECORD in checkpoint
    given, wanted = model.split(stored), model.split(own)
    if isinstance(model.head, MarginHead):  # A sharded one is not in the state dict.
        wanted["classifier"]["head.weight"] = torch.empty(model.head.shape, device="meta")
    if isinstance(model, StockRecognizer) and model.trains_mu and not (ours or exact):
        return {part for part in given if given[part]}  # It loads as in mmpretrain.

    parts = {"mu", *(_OPTIONAL if exact else _fitting_parts(model, given, wanted))}
    taken, needed = (
        {k: v for part in parts for k, v in side[part].items()} for side in (given, wanted)
    )
    check_fit(taken, needed, "the checkpoint")
    settings = model.preprocess.settings
    before = checkpoint[RECORD]["model"].get("preprocess") if ours else settings
    if before != settings and (exact or not model.trains_mu):
        raise InputError(
            f"the checkpoint was trained with preprocess={before} and the config has {settings}, "
            "which would change every embedding. Set the model's preprocess to the former."
        )
    others = {key: value for key, value in given["other"].items() if key in own}
    checkpoint["state_dict"] = {**own, **taken, **others}
    return parts
