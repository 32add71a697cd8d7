"""The numbers of a fitted likelihood ratio: a correction of μ, and a line for each two qualities.

docs/mathematics.md derives it.
"""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize


class Ratio(NamedTuple):
    """A pair's log likelihood ratio is ``slope · cosine + offset``, on corrected vectors.

    All but the ``directions`` depend on quality. They are given at a few values of log κ, and are
    linear in between.

    Attributes:
        knots: Those values, evenly spaced and rising, ``(k,)``.
        means: What faces of each quality have in common, ``(k, d)``.
        directions: Along which faces drift, ``(r, d)``. They are orthogonal, and a row's squared
            length is the share of that direction which is removed.
        slope: For each two knots, ``(k, k)``.
        offset: Likewise.
    """

    knots: Tensor
    means: Tensor
    directions: Tensor
    slope: Tensor
    offset: Tensor

    def like(self, other: Tensor) -> "Ratio":
        return Ratio(*(own.to(other) for own in self))

    def shares(self, kappa: Tensor) -> Tensor:
        """Spread each raw κ over the two knots around it, ``(..., k)``."""
        knots = self.knots.to(kappa)
        distance = (kappa.log()[..., None].clamp(knots[0], knots[-1]) - knots).abs()
        return (1 - distance / (knots[1] - knots[0])).clamp(min=0)

    def corrected(self, mu: Tensor, kappa: Tensor) -> Tensor:
        """Take from unit vectors, ``(..., d)``, what is owed to their quality and their look."""
        own = self.like(mu)
        centred = mu - self.shares(kappa.to(mu)) @ own.means
        return normalize(centred - (centred @ own.directions.T) @ own.directions, dim=-1)

    def correct_rows(self, mu: Tensor, shares: Tensor) -> Tensor:
        """As ``corrected``, for rows of any length. It is twice as fast, and overwrites ``mu``."""
        normalize(mu, out=mu).addmm_(shares, self.means, alpha=-1)
        drift = torch.mm(mu, self.directions.T, out=mu.new_empty(len(mu), len(self.directions)))
        return normalize(mu.addmm_(drift, self.directions, alpha=-1), out=mu)

    def rotated(self, rotation: Tensor) -> "Ratio":
        """Follow a model into another space."""
        turn = rotation.to(self.means)
        return self._replace(means=self.means @ turn, directions=self.directions @ turn)

    def stored(self) -> dict[str, Any]:
        """As plain data. The ``means`` and the ``directions`` are rows of float16, in Base64."""
        vectors = torch.cat([self.means, self.directions]).numpy().astype("<f2")
        tables = {key: getattr(self, key).tolist() for key in ("knots", "slope", "offset")}
        return dict(
            tables, dim=vectors.shape[1], vectors=base64.b64encode(vectors.tobytes()).decode()
        )

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Ratio":
        knots, slope, offset = (
            torch.tensor(stored[key], dtype=torch.float64) for key in ("knots", "slope", "offset")
        )
        rows = np.frombuffer(base64.b64decode(stored["vectors"]), "<f2").reshape(-1, stored["dim"])
        vectors = torch.from_numpy(rows.astype(np.float64))
        return cls(knots, vectors[: len(knots)], vectors[len(knots) :], slope, offset)
