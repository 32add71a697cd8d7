"""The Bessel terms of the vMF density, as functions of ``s = κ²``.

``I_ν(κ)`` itself underflows at the orders that faces need, even when scaled by ``exp(-κ)``.
Debye's uniform expansion (DLMF 10.41.3) gives its logarithm instead. With ``w = √(ν² + s)``::

    log I_ν(κ) − ν log κ = w − ν log(ν + w) − ½ log(2πw) + log Σ_k u_k(ν/w) / ν^k

This is smooth at ``s = 0``. The series needs a large ``ν``, so small dimensions are evaluated
at a higher order and brought down by the recurrence of the ratio, which is stable downwards.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor

_LOWEST_ORDER = 24
# The series stops at the first k with ν^k above this. |u_k| < 0.4 on [0, 1] for the k in use.
_INVERSE_TOLERANCE = 1e12


def _debye_polynomials(count: int) -> list[list[float]]:
    """Return ``u_0 … u_{count-1}`` as coefficients by rising power (DLMF 10.41.9)."""
    polynomials = [[1.0]]
    while len(polynomials) < count:
        following = [0.0] * (len(polynomials[-1]) + 3)
        for power, value in enumerate(polynomials[-1]):
            following[power + 1] += value * (power / 2 + 1 / (8 * (power + 1)))
            following[power + 3] -= value * (power / 2 + 5 / (8 * (power + 3)))
        polynomials.append(following)
    return polynomials


_DEBYE = _debye_polynomials(math.ceil(math.log(_INVERSE_TOLERANCE, _LOWEST_ORDER)))


def _series(order: float) -> list[float]:
    """Collect ``Σ_k u_k(p) / ν^k`` into one polynomial in ``p``."""
    terms = [u for k, u in enumerate(_DEBYE) if k < 2 or order**k < _INVERSE_TOLERANCE]
    total = [0.0] * len(terms[-1])
    for k, polynomial in enumerate(terms):
        for power, value in enumerate(polynomial):
            total[power] += value / order**k
    return total


def _horner(coefficients: list[float], x: Tensor) -> Tensor:
    value = (x * coefficients[-1]).add_(coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        value.mul_(x).add_(coefficient)
    return value


def _orders(dim: int) -> tuple[float, int]:
    """Return the order at which to expand, and how far that is above ``dim / 2 - 1``."""
    if operator.index(dim) < 2:
        raise ValueError(f"A vMF distribution needs at least 2 dimensions, not {dim}.")
    steps = max(0, _LOWEST_ORDER + 1 - dim // 2)
    return dim / 2 - 1 + steps, steps


def _expanded_ratio(s: Tensor, order: float) -> Tensor:
    """``I_{ν+1}(κ) / (κ I_ν(κ))``, which is twice the expansion's derivative in ``s``."""
    w_squared = s + order**2
    w = w_squared.sqrt()
    p, series = order / w, _series(order)
    slope = _horner([power * value for power, value in enumerate(series)], p) / _horner(series, p)
    return 1 / (order + w) - (0.5 + slope) / w_squared


def length_over_kappa(s: Tensor, dim: int) -> Tensor:
    """Return ``A(κ) / κ``, which is ``1 / dim`` at ``κ = 0``."""
    order, steps = _orders(dim)
    ratio = _expanded_ratio(s, order)
    for step in range(steps):
        ratio = 1 / (2 * (order - step) + s * ratio)
    return ratio


def _log_c(s: Tensor, dim: int) -> Tensor:
    order, steps = _orders(dim)
    w = (s + order**2).sqrt()
    factor = _horner(_series(order), order / w) * w.rsqrt()
    rest = order * torch.log(order + w) - factor.log() - (dim - 1) / 2 * math.log(2 * math.pi)
    if steps:
        ratio = _expanded_ratio(s, order)
        for step in range(steps):
            ratio = 1 / (2 * (order - step) + s * ratio)
            rest = rest + ratio.log()
    # w is by far the largest term at high κ; taking it last rounds at that size only once.
    return rest - w


class _LogC(torch.autograd.Function):
    """The derivative in ``s`` is ``−A(κ) / 2κ``, which costs far less than autograd's record."""

    generate_vmap_rule = True

    @staticmethod
    def forward(s: Tensor, dim: int) -> Tensor:
        return _log_c(s, dim)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
        s, ctx.dim = inputs
        ctx.save_for_backward(s)
        ctx.save_for_forward(s)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Any = None) -> Tensor:
        return length_over_kappa(ctx.saved_tensors[0], ctx.dim) * (tangent / -2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _LogC.jvp(ctx, gradient), None


def log_c(s: Tensor, dim: int) -> Tensor:
    """Return the logarithm of the normaliser ``C(κ)``."""
    # A compiler fuses the plain operations, and would break its graph at a custom jvp.
    if s.requires_grad and not torch.compiler.is_compiling():
        return _LogC.apply(s, dim)
    return _log_c(s, dim)
