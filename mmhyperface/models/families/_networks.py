"""Networks that several projects share: their settings from the shapes, and our names for them."""

import math
import re
from typing import Any

from torch import Tensor, ones_like, zeros_like

from mmhyperface.errors import InputError
from mmhyperface.models.families import Weights

State = dict[str, Tensor]
Translation = tuple[dict[str, Any], State]

IRESNET = {"conv1.weight", "prelu.weight", "layer4.0.bn3.weight", "fc.weight"}
NUMBERED = {"input_layer.0.weight", "body.0.res_layer.1.weight", "output_layer.3.weight"}
"""The same network as face.evoLVe wrote it, with every module known by a number."""
VIT = {"patch_embed.proj.weight", "pos_embed", "blocks.0.attn.qkv.weight", "feature.2.weight"}

STRIDE = 16
_NECK_PARTS = "bn2", "fc", "features", "conv_sep", "feature"
_ENDS = {
    "input_layer.0": "conv1",
    "input_layer.1": "bn1",
    "input_layer.2": "prelu",
    "output_layer.0": "bn2",
    "output_layer.3": "fc",
    "output_layer.4": "features",
}
_BLOCKS = dict(
    basic=("bn1", "conv1", "bn2", "prelu", "conv2", "bn3", "se_block"),
    lean=("bn1", "conv1", "prelu", "conv2", "bn3", "se_block"),
    bottleneck=("bn1", "conv1", "bn2", "prelu", "conv2", "bn3", "prelu2", "conv3", "bn4"),
)


def under(state: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Keep the keys that start with a regular expression, without it."""
    return {key[m.end() :]: value for key, value in state.items() if (m := re.match(prefix, key))}


def repeats(state: State, pattern: str) -> int:
    """Count the blocks that have the key ``pattern``, with ``{}`` for the block's number."""
    count = 0
    while pattern.format(count) in state:
        count += 1
    return count


def in_parts(state: State) -> State:
    """Put ``backbone.`` or ``neck.`` before each key of one of arcface_torch's networks."""
    return {
        f"{'neck' if key.partition('.')[0] in _NECK_PARTS else 'backbone'}.{key}": value
        for key, value in state.items()
    }


def iresnet(weights: Weights, state: State, **defaults: Any) -> Translation:
    """Translate an iresnet under arcface_torch's keys. ``defaults`` are its preprocessing."""
    depth = [repeats(state, f"layer{stage}.{{}}.conv1.weight") for stage in range(1, 5)]
    width, (dim, inputs) = len(state["conv1.weight"]), state["fc.weight"].shape
    backbone: dict[str, Any] = dict(type="IResNet", depth=depth, width=width)
    if "layer1.0.conv3.weight" in state:
        backbone["block"] = "bottleneck"
    elif "layer1.0.bn2.weight" not in state:
        backbone["block"] = "lean"
    if "layer1.0.se_block.fc1.weight" in state:
        backbone["excite"] = True
    if "layer1.0.downsample.0.weight" not in state:
        backbone["first_shortcut"] = "subsample"
    cells = inputs // (width * (32 if backbone.get("block") == "bottleneck" else 8))
    sides = {42: (7, 6), math.isqrt(cells) ** 2: (math.isqrt(cells),) * 2}.get(cells)
    preprocess = defaults | weights.framing(sides and tuple(STRIDE * side for side in sides))
    neck = dict(type="FCNeck", out_channels=dim)
    return dict(backbone=backbone, neck=neck, preprocess=preprocess), in_parts(state)


def numbered_form(state: State) -> str:
    """Tell the kind of block from the places of its convolutions."""
    block = under(state, r"body\.0\.res_layer\.")
    places = {key for key, value in block.items() if value.ndim == 4}
    return "bottleneck" if "7.weight" in places else "lean" if "3.weight" in places else "basic"


def is_lean(state: State) -> bool:
    """Whether it is face.evoLVe's network, which several projects have copied."""
    return state.keys() >= NUMBERED and numbered_form(state) == "lean"


def numbered(weights: Weights, state: State, **defaults: Any) -> Translation:
    """Translate an iresnet whose modules are numbered. A stage starts where the width changes."""
    names, modules, stage, block = dict(_ENDS), _BLOCKS[numbered_form(state)], 1, -1
    for number in range(repeats(state, "body.{}.res_layer.1.weight")):
        widens = number and f"body.{number}.shortcut_layer.0.weight" in state
        stage, block = (stage + 1, 0) if widens else (stage, block + 1)
        theirs, ours = f"body.{number}", f"layer{stage}.{block}"
        names[f"{theirs}.shortcut_layer"] = f"{ours}.downsample"
        names[f"{theirs}.res_layer.se_block"] = f"{ours}.se_block"
        names.update({f"{theirs}.res_layer.{n}": f"{ours}.{own}" for n, own in enumerate(modules)})
    module = r"^(\w+_layer\.\d+|body\.\d+\.(shortcut_layer|res_layer\.\w+))"
    renamed = {re.sub(module, lambda m: names.get(m[0], m[0]), k): v for k, v in state.items()}
    bias = renamed["fc.bias"]  # AdaFace's last BatchNorm has no weight or bias of its own.
    plain = {"features.weight": ones_like(bias), "features.bias": zeros_like(bias)}
    return iresnet(weights, plain | renamed, **defaults)


def vit(weights: Weights, state: State, heads: int, **defaults: Any) -> Translation:
    """Translate arcface_torch's vision transformer. The weights do not show its ``heads``."""
    (width, _, patch, _), tokens = state["patch_embed.proj.weight"].shape, state["pos_embed"]
    preprocess = defaults | weights.preprocess
    backbone = dict(
        type="FaceViT",
        width=width,
        depth=repeats(state, "blocks.{}.attn.qkv.weight"),
        heads=heads,
        patch_size=patch,
        grid=math.isqrt(tokens.shape[1]),
        hidden_width=len(state["blocks.0.mlp.fc1.weight"]),
    )
    neck = dict(type="TokenNeck", out_channels=len(state["feature.2.weight"]))
    kept = in_parts({key: value for key, value in state.items() if key != "mask_token"})
    own = {key.replace("backbone.", "backbone.vit."): value for key, value in kept.items()}
    return dict(backbone=backbone, neck=neck, preprocess=preprocess), own


def with_centers(
    weights: Weights, translation: Translation, table: Tensor | None, by_column: bool = False
) -> Translation:
    """Add class centres, if there are any. ``by_column`` decides only where the table is square."""
    parts, state = translation
    if table is None or not weights.classifier:
        return translation
    if (dim := parts["neck"]["out_channels"]) not in table.shape:
        raise InputError(
            f"The classifier of {weights.path} is {tuple(table.shape)}, and its embeddings have "
            f"{dim} dimensions. Give the files of one run, or pass --no-classifier."
        )
    turned = len(table) == dim and (by_column or table.shape[1] != dim)
    return parts, state | {"head.weight": (table.T if turned else table).float().contiguous()}
