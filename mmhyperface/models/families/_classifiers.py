"""Class centres that were saved in files of their own."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import read_tensors
from mmhyperface.models.families import Weights


def read_table(path: Path, *keys: str) -> Tensor:
    """Read the matrix that some keys lead to. Each key is a regular expression."""
    value = read_tensors(path)
    for key in keys:
        items = value.items() if isinstance(value, dict) else ()
        value = next((v for k, v in items if re.fullmatch(rf"(module\.)?{key}", str(k))), None)
    if not isinstance(value, Tensor) or value.ndim != 2:
        raise InputError(f"{path} holds no classifier shard. Move it, or pass --no-classifier.")
    return value.detach()


def table_beside(weights: Weights, pattern: str, *keys: str) -> Tensor | None:
    """Read the matrix in the one file beside some weights that fits a glob pattern."""
    found = [*weights.path.parent.glob(pattern)] if weights.classifier else []
    if len(found) > 1:
        raise InputError(
            f"{len(found)} files fit {weights.path.with_name(pattern)}. Leave the one that "
            f"belongs to {weights.path.name}, or pass --no-classifier."
        )
    return read_table(found[0], *keys) if found else None


def joined_shards(
    weights: Weights, layouts: Mapping[str, tuple[str, ...]], dim: int, padded: bool = False
) -> Tensor | None:
    """Join the shards beside some weights in the order of their ranks, if there are any.

    ``layouts`` gives each file name, with ``{}`` for the rank, and the keys that lead to its shard.
    ``padded`` shards were filled up with spare centres to one size.
    """
    folder, num_classes = weights.path.parent, weights.num_classes
    for layout, keys in layouts.items() if weights.classifier else ():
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
        shards = [read_table(path, *keys) for path in paths]
        rows = [len(shard) for shard in shards]
        spare = len(rows) - 1 if padded else 0
        if num_classes is None and spare:
            weights.notes.append(
                f"Up to {spare} of its last centres may be padding, which --num-classes removes."
            )
        if num_classes is not None and not 0 <= sum(rows) - num_classes <= spare:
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
        return torch.cat(shards)[:num_classes].float()
    return None
