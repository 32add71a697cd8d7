"""A batch of faces as von Mises-Fisher distributions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmhyperface import vmf


class FaceEmbedding(NamedTuple):
    """A batch of faces as distributions.

    Attributes:
        mu: Unit mean directions, ``(b, d)``.
        kappa: Raw concentrations, ``(b,)``, or ``None`` from a model without a κ head.
        norm: The embeddings' lengths before they were normalised, ``(b,)``.
    """

    mu: Tensor
    kappa: Tensor | None
    norm: Tensor

    @staticmethod
    def fuse(
        parts: Sequence["FaceEmbedding"], reduce: Any = "mean", weights: Tensor | None = None
    ) -> "FaceEmbedding":
        """Fuse views or members. ``weights``, ``(n,)``, multiply their κ."""
        directions = torch.stack([part.mu for part in parts], dim=-2)
        mu, kappa = vmf.fuse(directions, fusion_weights(parts, weights), reduce)
        norm = torch.stack([part.norm for part in parts]).mean(dim=0)
        return FaceEmbedding(mu, None if all(p.kappa is None for p in parts) else kappa, norm)

    @staticmethod
    def join(batches: Sequence["FaceEmbedding"]) -> "FaceEmbedding":
        """Put batches end to end, on the CPU."""
        columns: Any = zip(*batches, strict=True)
        joined: Any = (None if own[0] is None else torch.cat(own).cpu() for own in columns)
        return FaceEmbedding(*joined)


def fusion_weights(parts: Sequence[FaceEmbedding], weights: Tensor | None = None) -> Tensor:
    """Stack κ as ``(b, n)``. A part without one counts as the mean of those that have it."""
    kappas = [part.kappa for part in parts if part.kappa is not None]
    usual = torch.stack(kappas).mean(dim=0) if kappas else torch.ones_like(parts[0].norm)
    stacked = torch.stack([usual if part.kappa is None else part.kappa for part in parts], dim=-1)
    return stacked if weights is None else stacked * weights
