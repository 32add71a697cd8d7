"""Bringing two embedding spaces together."""

import torch
from torch import Tensor

from mmhyperface.errors import InputError

POINTS_A_DIMENSION = 10
"""What fixes a rotation well."""


def fewest_points(dim: int) -> int:
    return -(-5 * dim // 4)


def check_points(count: int, kind: str, dim: int) -> None:
    if count < (needed := fewest_points(dim)):
        raise InputError(
            f"{count} {kind} cannot fix a rotation in {dim} dimensions. Pass --data with at least "
            f"{needed} faces, and better {POINTS_A_DIMENSION * dim}; no labels are needed."
        )


def degrees_between(a: Tensor, b: Tensor) -> Tensor:
    """Return the angles between unit vectors ``(..., d)``."""
    # The chord keeps its precision at small angles, where acos does not.
    return (2 * ((a - b).norm(dim=-1) / 2).clamp(max=1).asin()).rad2deg()


def procrustes(source: Tensor, target: Tensor) -> Tensor:
    """Return the ``R`` that lines ``source @ R`` up with ``target``, whose size may differ.

    Into as many dimensions or more, it keeps every angle. Into fewer, it is a projection.
    """
    left, _, right = torch.linalg.svd((source.T @ target).double(), full_matrices=False)
    return (left @ right).to(source.dtype)
