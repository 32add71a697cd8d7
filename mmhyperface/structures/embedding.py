"""The one type for embedded faces."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch


class FaceEmbedding(NamedTuple):
    """Faces or templates as distributions, in tensors or in arrays. What they lack is ``None``.

    Attributes:
        mu: Mean directions, ``(n, d)``. A model gives unit ones.
        kappa: Raw concentrations, ``(n,)``. PFE-G has a precision for each dimension, ``(n, d)``.
        norm: The embeddings' lengths before they were normalised, ``(n,)``.
    """

    mu: Any
    kappa: Any = None
    norm: Any = None

    def map(self, function: Callable[[Any], Any]) -> "FaceEmbedding":
        return FaceEmbedding(*(None if own is None else function(own) for own in self))

    def select(self, which: Any) -> "FaceEmbedding":
        return self.map(lambda column: column[which])

    @staticmethod
    def join(batches: Sequence["FaceEmbedding"]) -> "FaceEmbedding":
        """Put batches end to end, on the CPU."""
        tensors = isinstance(batches[0].mu, torch.Tensor)
        join: Any = (lambda own: torch.cat(own).cpu()) if tensors else np.concatenate
        columns = zip(*batches, strict=True)
        return FaceEmbedding(*(None if own[0] is None else join(own) for own in columns))
