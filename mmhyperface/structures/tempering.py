"""The κ that MLS reads: ``scale · κ^power``."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean
from typing import Any, TypedDict


class Tempering(TypedDict):
    scale: float
    power: float


def untempered() -> Tempering:
    return Tempering(scale=1.0, power=1.0)


def mean_tempering(parts: Sequence[Tempering]) -> Tempering:
    scales, powers = [part["scale"] for part in parts], [part["power"] for part in parts]
    return Tempering(scale=geometric_mean(scales), power=fmean(powers))


def tempered(kappa: Any, tempering: Tempering) -> Any:
    return tempering["scale"] * kappa ** tempering["power"]


def raw_of(kappa: Any, tempering: Tempering) -> Any:
    """Undo ``tempered``."""
    return (kappa / tempering["scale"]) ** (1 / tempering["power"])
