"""EdgeFace's files (George and others, 2024): timm's EdgeNeXt, plain, low-rank or quantised."""

from mmhyperface.errors import InputError
from mmhyperface.models.backbones.edgenext import SIZES
from mmhyperface.models.families import Family, Weights, _networks as networks

_KEYS = {"stem.0.weight", "stages.3.blocks.0.gamma", "head.norm.weight"}
_PACKED, _SECOND = "_packed_params._packed_params", "linear2.weight"


def _network(weights: Weights) -> networks.State:
    return networks.under(weights.entries, r"model\.")


def _make_dense(weights: Weights, state: networks.State) -> None:
    for layer in (packed := [key.removesuffix(_PACKED) for key in state if key.endswith(_PACKED)]):
        weight, bias = state.pop(layer + _PACKED)
        for rest in ("scale", "zero_point", "_packed_params.dtype"):
            del state[layer + rest]
        state.update({f"{layer}weight": weight.dequantize(), f"{layer}bias": bias})
    for layer in (split := [key.removesuffix(_SECOND) for key in state if key.endswith(_SECOND)]):
        state[f"{layer}weight"] = state.pop(layer + _SECOND) @ state.pop(f"{layer}linear1.weight")
        state[f"{layer}bias"] = state.pop(f"{layer}linear2.bias")
    if packed or split:
        kind = "8-bit" if packed else "low-rank"
        weights.notes.append(f"Its {kind} linear layers became ordinary ones, which are larger.")


def _translate(weights: Weights) -> networks.Translation:
    _make_dense(weights, state := _network(weights))
    if (width := len(state["stem.0.weight"])) not in SIZES.values():
        raise InputError(f"{weights.path} is an EdgeNeXt of no published size. Export it to ONNX.")
    size = next(name for name in SIZES if SIZES[name] == width)
    parts = dict(
        backbone=dict(type="FaceEdgeNeXt", size=size),
        neck=dict(type="PooledNeck", out_channels=len(state["head.fc.weight"])),
        preprocess=weights.preprocess,
    )
    neck = {f"neck.{key}": value for key, value in networks.under(state, r"head\.").items()}
    return parts, neck | {f"backbone.{k}": v for k, v in networks.under(state, "(?!head)").items()}


FAMILY = Family("EdgeFace", lambda weights: _network(weights).keys() >= _KEYS, _translate)
