"""How a calibrated model decides."""

from typing import Any, NamedTuple

from scipy.special import expit


class Rule(NamedTuple):
    """A pair matches above ``threshold``, unless one of its κ is under ``kappa_floor``."""

    threshold: float
    slope: float
    intercept: float
    kappa_floor: float | None

    def probability(self, score: Any) -> Any:
        """The chance of one person, if that was as likely as two before looking."""
        return expit(self.slope * score + self.intercept)

    def accepts(self, kappa: Any) -> Any:
        return self.kappa_floor is None or kappa >= self.kappa_floor
