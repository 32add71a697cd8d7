"""The files that insightface's arcface_torch saves: a backbone, and a classifier in shards."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import read_tensors
from mmhyperface.models.families import Family, Weights

_BACKBONE_FILES = ("model.pt", "backbone.pth", "checkpoint_gpu_0.pt")
# Each layout's file name, and the keys that lead to the shard. Newest first.
_SHARD_LAYOUTS = {
    "checkpoint_gpu_{}.pt": ("state_dict_softmax_fc", "weight"),
    "softmax_fc_gpu_{}.pt": ("weight",),
    "rank_{}_softmax_weight.pt": (),
}
_STRIDE = 16
_KERNEL, _LINEAR = "features.layers.0.layers.0.weight", "features.layers.2.weight"
_IRESNET = {"conv1.weight", "prelu.weight", "layer4.0.bn3.weight", "fc.weight"}
_MOBILEFACENET = {"layers.0.layers.0.weight", "layers.2.layers.0.layers.0.weight", _KERNEL, _LINEAR}
_NECK_PARTS = ("bn2", "fc", "features", "conv_sep")


def find_backbone(path: Path) -> Path:
    """Accept a training run's folder for its weights."""
    if not path.is_dir():
        return path
    for name in _BACKBONE_FILES:
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} holds none of {', '.join(_BACKBONE_FILES)}. Name the weights' file.")


def _repeats(state: dict[str, Tensor], pattern: str) -> int:
    """Count the blocks that have the key ``pattern``, with ``{}`` for the block's number."""
    count = 0
    while pattern.format(count) in state:
        count += 1
    return count


def _describe(state: dict[str, Tensor]) -> tuple[dict[str, Any], Any]:
    """Read the architecture from the shapes.

    Returns:
        The ``backbone`` and ``neck`` configs, and the input's ``(height, width)``, or ``None``
        where the shapes leave that open.
    """
    if set(state) >= _IRESNET:
        depth = [_repeats(state, f"layer{stage}.{{}}.conv1.weight") for stage in range(1, 5)]
        width, (dim, inputs) = len(state["conv1.weight"]), state["fc.weight"].shape
        backbone = dict(type="IResNet", depth=depth, width=width)
        cells = inputs // (8 * width)
        sides = {42: (7, 6), math.isqrt(cells) ** 2: (math.isqrt(cells),) * 2}.get(cells)
        neck = dict(type="FCNeck", out_channels=dim)
    else:
        block = "layers.{}.layers.{{}}.layers.0.layers.0.weight"
        backbone = dict(
            type="MobileFaceNet",
            width=len(state["layers.0.layers.0.weight"]),
            hidden_width=len(state["layers.2.layers.0.layers.0.weight"]),
            blocks=[max(1, _repeats(state, block.format(stage))) for stage in (1, 3, 5, 7)],
        )
        dim, hidden = state[_LINEAR].shape
        neck = dict(type="GDCNeck", out_channels=dim, hidden_channels=hidden)
        sides = state[_KERNEL].shape[2], state[_KERNEL].shape[3]
    return dict(backbone=backbone, neck=neck), sides and tuple(_STRIDE * side for side in sides)


def _shard(path: Path, keys: tuple[str, ...]) -> Tensor:
    value = read_tensors(path)
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, Tensor) or value.ndim != 2:
        raise InputError(f"{path} holds no classifier shard. Move it, or pass --no-classifier.")
    return value.detach()


def _read_classifier(folder: Path, dim: int, num_classes: int | None) -> Tensor | None:
    """Join the classifier shards in a folder in the order of their ranks, if there are any."""
    for layout, keys in _SHARD_LAYOUTS.items():
        pattern = re.escape(layout).replace(r"\{\}", r"(\d+)")
        ranks = sorted(int(m[1]) for p in folder.iterdir() if (m := re.fullmatch(pattern, p.name)))
        if not ranks:
            continue
        paths = [folder / layout.format(rank) for rank in range(ranks[-1] + 1)]
        if missing := [path for path in paths if not path.is_file()]:
            raise InputError(
                f"{missing[0]} is missing: there are {len(ranks)} of at least {len(paths)} "
                "shards. Copy them all, or pass --no-classifier."
            )
        shards = [_shard(path, keys) for path in paths]
        rows = [len(shard) for shard in shards]
        if num_classes not in (None, sum(rows)):
            raise InputError(
                f"The {len(rows)} shards in {folder} hold {sum(rows)} people, not {num_classes}. "
                f"Is {layout.format(len(rows))} missing? Copy them all."
            )
        share, extra = divmod(sum(rows), len(rows))
        for rank, (path, shard) in enumerate(zip(paths, shards, strict=True)):
            if shard.shape != (share + (rank < extra), dim):
                raise InputError(
                    f"{path} is {tuple(shard.shape)}, where shards of {rows} rows and this "
                    f"backbone need {(share + (rank < extra), dim)}. Give the files of one run, "
                    "or pass --no-classifier."
                )
        return torch.cat(shards).float()
    return None


def _recognizes(weights: Weights) -> bool:
    return any(keys <= weights.state.keys() for keys in (_IRESNET, _MOBILEFACENET))


def _translate(weights: Weights) -> tuple[dict[str, Any], dict[str, Tensor]]:
    parts, sides = _describe(weights.state)
    state = {
        f"{'neck' if key.partition('.')[0] in _NECK_PARTS else 'backbone'}.{key}": value
        for key, value in weights.state.items()
    }
    dim, folder = parts["neck"]["out_channels"], weights.path.parent
    if (
        weights.classifier
        and (centers := _read_classifier(folder, dim, weights.num_classes)) is not None
    ):
        state["head.weight"] = centers
    return dict(parts, preprocess=weights.framing(sides)), state


FAMILY = Family("arcface_torch's iresnet and MobileFaceNet", _recognizes, _translate)
