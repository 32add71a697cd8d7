"""How a calibrated model decides."""

from typing import Any, NamedTuple

import numpy as np

from mmhyperface.structures.identity import Identity
from mmhyperface.structures.tempering import Tempering


class Rule(NamedTuple):
    """A pair matches above ``threshold``, unless one of its κ is under ``kappa_floor``."""

    threshold: float
    slope: float
    intercept: float
    kappa_floor: float | None

    def probability(self, score: Any) -> Any:
        """The chance of one person, if that was as likely as two before looking."""
        return np.exp(-np.logaddexp(0, -self.slope * score - self.intercept))

    def accepts(self, kappa: Any) -> Any:
        return self.kappa_floor is None or kappa >= self.kappa_floor


class Calibration(Identity):
    """A model's rules, each with its ``held_out`` figures, and what was asked of them."""

    format_version: int
    similarity: str
    tempering: Tempering
    far: float
    reject: float
    with_mirror: dict[str, Any]
    without_mirror: dict[str, Any]
