"""The cosines of listed pairs, by whichever way is faster for so many."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.people.pairs import Pairs

_PAIRS_AT_ONCE = 1 << 10
_SCORES_AT_ONCE = 1 << 15
_LARGEST_PRODUCT = 80_000_000  # IJB-C's gallery by its probes fits.
# A matrix product gives about this many cosines in the time that fetching one pair takes.
_PRODUCT_GAIN = 100
_MOST_COSINES_IN_FLOAT64 = 1 << 24


def unit_rows(mu: np.ndarray, dtype: Any = np.float64) -> Tensor:
    return normalize(torch.from_numpy(mu.astype(dtype)), dim=-1)


def _fetched_cosines(pairs: Pairs, mu: np.ndarray) -> np.ndarray:
    cosines = np.empty(len(pairs.same))
    for start in range(0, len(cosines), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        sides = (unit_rows(mu[side[part]]) for side in (pairs.first, pairs.second))
        cosines[part] = torch.linalg.vecdot(*sides).numpy()
    return cosines


def _used(side: np.ndarray, size: int) -> np.ndarray:
    used = np.zeros(size, dtype=bool)
    used[side] = True
    return used


def _bands(first: np.ndarray, band: np.ndarray) -> Iterator[tuple[int, Sequence[Any]]]:
    """Yield each band's number, and runs of the pairs whose first vector lies in it."""
    if not band.any():
        starts = range(0, len(first), _SCORES_AT_ONCE)
        yield 0, [slice(start, start + _SCORES_AT_ONCE) for start in starts]
        return
    keys = band.astype(np.min_scalar_type(band.max()))[first]  # Short keys are sorted by radix.
    groups = np.split(np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys))[:-1])
    for number, own in enumerate(groups):
        yield number, np.array_split(own, 1 + len(own) // _SCORES_AT_ONCE)


def pair_cosines(pairs: Pairs, mu: np.ndarray) -> np.ndarray:
    """Return each pair's cosine. Millions of pairs among few vectors are worked in float32."""
    used = [_used(side, len(mu)) for side in (pairs.first, pairs.second)]
    height, width = (int(side.sum()) for side in used)
    if height * width >= _PRODUCT_GAIN * len(pairs.same):
        return _fetched_cosines(pairs, mu)
    dtype = np.float64 if height * width <= _MOST_COSINES_IN_FLOAT64 else np.float32
    left, right = (unit_rows(mu[side], dtype) for side in used)
    row, column = ((np.cumsum(side) - 1).clip(0) for side in used)
    step, cosines = max(1, _LARGEST_PRODUCT // width), np.empty(len(pairs.same))
    # NumPy's, as it asks for huge pages, which make a large table faster to fill and to look up.
    product, start = np.empty((min(step, height), width), dtype), row % step * width
    for number, runs in _bands(pairs.first, row // step):
        rows = left[number * step : (number + 1) * step]
        torch.mm(rows, right.T, out=torch.from_numpy(product[: len(rows)]))
        for own in runs:
            cosines[own] = product.take(start[pairs.first[own]] + column[pairs.second[own]])
    return cosines
