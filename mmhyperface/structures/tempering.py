"""The κ that MLS reads: ``scale · κ^power``."""

from typing import Any, TypedDict


class Tempering(TypedDict):
    scale: float
    power: float


def untempered() -> Tempering:
    return Tempering(scale=1.0, power=1.0)


def tempered(kappa: Any, tempering: Tempering) -> Any:
    return tempering["scale"] * kappa ** tempering["power"]
