"""How well a number tells two kinds of image apart."""

from typing import Any

import numpy as np

from mmhyperface.evaluation.stats.bootstrap import RESAMPLES, Measured, person_counts, share


def auroc(
    high: np.ndarray, low: np.ndarray, high_units: np.ndarray, low_units: np.ndarray
) -> dict[str, Any]:
    """The chance that one of ``high`` lies above one of ``low``, ties counting half.

    The units number each value's person or photograph from 0, and are resampled for the interval.
    """
    order, first = np.argsort(low), int(high_units.max()) + 1
    under, up_to = (np.searchsorted(low[order], high, side) for side in ("left", "right"))

    def measure(counts: np.ndarray) -> dict[str, float]:
        weight = np.r_[0, counts[first + low_units[order]].cumsum()]
        beaten = (weight[under] + weight[up_to]) / (2 * weight[-1] or np.nan)
        return dict(auroc=share(beaten, counts[high_units]))

    units = first + int(low_units.max()) + 1
    draws = [measure(counts) for counts in person_counts(units, RESAMPLES)]
    return Measured(measure(np.ones(units)), draws).result()
