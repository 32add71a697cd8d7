"""The Bessel terms of the vMF density, as functions of ``s = κ²``.

``I_ν(κ)`` itself underflows at the orders that faces need, even when scaled by ``exp(-κ)``.
Debye's uniform expansion (DLMF 10.41.3) gives its logarithm instead. With ``w = √(ν² + s)``::

    log I_ν(κ) − ν log κ = w − ν log(ν + w) − ½ log(2πw) + log Σ_k u_k(ν/w) / ν^k

The last term is expanded in ``1 / ν`` too, so that it and its slope are each one polynomial.
This is smooth at ``s = 0``. The series needs a large ``ν``, so small dimensions are evaluated
at a higher order and brought down by the recurrence of the ratio, which is stable downwards.
"""

import math
import operator
from itertools import product
from typing import Any

import torch
from torch import Tensor

_LOWEST_ORDER = 24
# The series stops at the first k with ν^k above this. |e_k| < 0.2 on [0, 1] for the k in use.
_INVERSE_TOLERANCE = 1e12
_SHORTENING = 2e-14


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


def _logarithm(terms: list[list[float]]) -> list[list[float]]:
    """Return the ``e_k`` of ``log Σ u_k x^k = Σ e_k x^k``, by matching the two derivatives."""
    found = [[0.0]]
    for k, term in enumerate(terms[1:], 1):
        following = list(term)
        for j in range(1, k):
            for (a, left), (b, right) in product(enumerate(found[j]), enumerate(terms[k - j])):
                following[a + b] -= j / k * left * right
        found.append(following)
    return found


_TERMS = _logarithm(_debye_polynomials(math.ceil(math.log(_INVERSE_TOLERANCE, _LOWEST_ORDER))))


def _series(order: float) -> list[float]:
    """Collect ``Σ_k e_k(p) / ν^k`` into one polynomial in ``p``."""
    terms = [e for k, e in enumerate(_TERMS) if k < 2 or order**k < _INVERSE_TOLERANCE]
    total = [0.0] * len(terms[-1])
    for k, polynomial in enumerate(terms):
        for power, value in enumerate(polynomial):
            total[power] += value / order**k
    return total


def _shortened(coefficients: list[float], tolerance: float) -> list[float]:
    """Fold the highest powers into lower ones, by Chebyshev's polynomials on [0, 1]."""
    kept = list(coefficients)
    while (n := len(kept) - 1) > 1 and abs(kept[n]) / 2 ** (2 * n - 1) < tolerance:
        term = kept.pop()
        for k in range(n - 1, -1, -1):
            term *= -(k + 1) * (2 * k + 1) / (2 * (n + k) * (n - k))
            kept[k] -= term
    return kept


def _horner(coefficients: list[float], x: Tensor) -> Tensor:
    value = x.new_full((), coefficients[-2]).add(x, alpha=coefficients[-1])
    for coefficient in coefficients[-3::-1]:
        value = torch.addcmul(x.new_full((), coefficient), value, x)  # One pass for two.
    return value


def _orders(dim: int) -> tuple[float, int]:
    """Return the order at which to expand, and how far that is above ``dim / 2 - 1``."""
    if operator.index(dim) < 2:
        raise ValueError(f"A vMF distribution needs at least 2 dimensions, not {dim}.")
    steps = max(0, _LOWEST_ORDER + 1 - dim // 2)
    return dim / 2 - 1 + steps, steps


def _expanded_ratio(s: Tensor, order: float) -> Tensor:
    """``I_{ν+1}(κ) / (κ I_ν(κ))``, which is twice the expansion's derivative in ``s``."""
    p = torch.add(s.new_ones(()), s, alpha=order**-2).rsqrt()
    slope = [power * value for power, value in enumerate(_series(order))]
    # (1/2 + p e'(p)) / w², as one polynomial; then 1 / (ν + w), which is p / ν(1 + p).
    correction = [value / -(order**2) for value in (0.5, *slope[1:])]
    rest = _horner(_shortened(correction, _SHORTENING / order), p) * p
    return torch.add(rest, (p + 1).reciprocal_(), alpha=1 / order) * p


def length_over_kappa(s: Tensor, dim: int) -> Tensor:
    """Return ``A(κ) / κ``, which is ``1 / dim`` at ``κ = 0``."""
    order, steps = _orders(dim)
    ratio = _expanded_ratio(s, order)
    for step in range(steps):
        ratio = 1 / (2 * (order - step) + s * ratio)
    return ratio


def _log_c(s: Tensor, dim: int) -> Tensor:
    order, steps = _orders(dim)
    w = (s + order**2).sqrt_()
    negated = [-(dim - 1) / 2 * math.log(2 * math.pi), *(-value for value in _series(order)[1:])]
    rest = _horner(_shortened(negated, _SHORTENING), w.new_full((), order) / w)
    rest.add_((order + w).log_(), alpha=order).add_(w.log(), alpha=0.5)
    if steps:
        ratio = _expanded_ratio(s, order)
        for step in range(steps):
            ratio = 1 / (2 * (order - step) + s * ratio)
            rest = rest + ratio.log()
    # w is by far the largest term at high κ; taking it last rounds at that size only once.
    return rest.sub_(w)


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
        return (length_over_kappa(ctx.saved_tensors[0], ctx.dim) * tangent).mul_(-0.5)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _LogC.jvp(ctx, gradient), None


def log_c(s: Tensor, dim: int) -> Tensor:
    """Return the logarithm of the normaliser ``C(κ)``."""
    # A compiler fuses the plain operations, and would break its graph at a custom jvp.
    if s.requires_grad and not torch.compiler.is_compiling():
        return _LogC.apply(s, dim)
    return _log_c(s, dim)
