"""Closed forms of the vMF distribution.

Every formula here is a small difference of terms the size of κ, and fused templates reach
κ = 1e6, where float32 has one decimal left. So the work is done in float64 and rounded once
at the end. Autocast leaves float64 alone.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from mmhyperface.vmf._bessel import length_over_kappa, log_c


def result_dtype(*values: Tensor | float) -> torch.dtype:
    """Float64 if any tensor is, otherwise float32."""
    double = any(isinstance(value, Tensor) and value.dtype == torch.float64 for value in values)
    return torch.float64 if double else torch.float32


def widen(value: Tensor) -> Tensor:
    """Cast to the widest float that the tensor's device has."""
    return value.to(torch.float32 if value.device.type == "mps" else torch.float64)


def concentration(kappa: Tensor | float) -> Tensor:
    kappa = widen(kappa) if isinstance(kappa, Tensor) else torch.tensor(kappa, dtype=torch.float64)
    return torch.where(kappa < 0, math.nan, kappa)


def direction(mu: Tensor) -> Tensor:
    """Widen a unit vector and remove the rounding of its length, which κ would magnify."""
    wide = widen(mu)
    if wide.dtype == mu.dtype or not mu.is_floating_point():
        return wide
    length = torch.linalg.vector_norm(wide.detach(), dim=-1, keepdim=True)
    return wide / torch.where((length - 1).abs() < 8 * torch.finfo(mu.dtype).eps, length, 1.0)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"The vectors have {a.shape[-1]} and {b.shape[-1]} dimensions.")
    # einsum makes (n, 1, d) against (m, d) a matrix product, with no (n, m, d) temporary.
    return torch.einsum("...d,...d->...", a, b)


def _radius_term(radius: float, dim: int) -> float:
    if not radius > 0:
        raise ValueError(f"radius must be positive, not {radius}.")
    return dim * math.log(radius)


def log_normalizer(kappa: Tensor | float, dim: int) -> Tensor:
    """Return ``log C(κ)``, where the density on the unit sphere is ``C(κ) exp(κ μᵀz)``."""
    return log_c(concentration(kappa).square(), dim).to(result_dtype(kappa))


def mean_resultant_length(kappa: Tensor | float, dim: int) -> Tensor:
    """Return ``A(κ)``, the expected cosine between a sample and ``mu``, in ``[0, 1)``."""
    k = concentration(kappa)
    return (k * length_over_kappa(k.square(), dim)).to(result_dtype(kappa))


def entropy(kappa: Tensor | float, dim: int) -> Tensor:
    """Return the differential entropy in nats; higher means less certain."""
    s = concentration(kappa).square()
    return (-s * length_over_kappa(s, dim) - log_c(s, dim)).to(result_dtype(kappa))


def kl_divergence(
    mu_p: Tensor, kappa_p: Tensor | float, mu_q: Tensor, kappa_q: Tensor | float
) -> Tensor:
    """Return ``KL(p ‖ q)`` in nats, ``(...)``."""
    dim, p, q = mu_p.shape[-1], concentration(kappa_p), concentration(kappa_q)
    cosine = _dot(direction(mu_p), direction(mu_q))
    length = p * length_over_kappa(p.square(), dim)
    value = log_c(p.square(), dim) - log_c(q.square(), dim) + length * (p - q * cosine)
    return value.to(result_dtype(mu_p, kappa_p, mu_q, kappa_q))


def kl_dirac(mu: Tensor, kappa: Tensor | float, center: Tensor, radius: float = 1.0) -> Tensor:
    """Return HypersFace's loss: the negative log density of a class centre, ``(...)``.

    It is least where ``A(κ)`` equals the cosine between ``mu`` and ``center``.

    Args:
        mu: Unit mean directions, ``(..., d)``.
        kappa: Concentrations, ``(...)``.
        center: Unit class centres, ``(..., d)``.
        radius: Adds the papers' constant ``d log r``.
    """
    dim, k = mu.shape[-1], concentration(kappa)
    cosine = _dot(direction(mu), direction(center))
    value = -k * cosine - log_c(k.square(), dim) + _radius_term(radius, dim)
    return value.to(result_dtype(mu, kappa, center))


def mutual_likelihood(
    mu1: Tensor, kappa1: Tensor | float, mu2: Tensor, kappa2: Tensor | float, radius: float = 1.0
) -> Tensor:
    """Return the mutual likelihood score (MLS), ``(...)``; higher means the same person.

    Less ``log_normalizer(0, d)``, it is the log-likelihood ratio of one shared point to two
    independent ones. ``radius`` subtracts the papers' constant ``d log r``.

    Example:
        >>> scores = mutual_likelihood(mu[:, None], kappa[:, None], mu, kappa)  # (n, n)
    """
    dim, k1, k2 = mu1.shape[-1], concentration(kappa1), concentration(kappa2)
    a, b = direction(mu1), direction(mu2)
    fused = k1.square() * _dot(a, a) + k2.square() * _dot(b, b) + 2 * k1 * k2 * _dot(a, b)
    value = log_c(k1.square(), dim) + log_c(k2.square(), dim) - log_c(fused.clamp(min=0), dim)
    return (value - _radius_term(radius, dim)).to(result_dtype(mu1, kappa1, mu2, kappa2))


def fused_log_c(cosine: Tensor, kappa1: Tensor, kappa2: Tensor, dim: int) -> Tensor:
    """Return ``log C(‖κ₁ μ₁ + κ₂ μ₂‖)`` for unit vectors whose cosine is known. All are widened."""
    return log_c((kappa1.square() + kappa2.square() + 2 * kappa1 * kappa2 * cosine).clamp(0), dim)


def likelihood_of_cosine(cosine: Tensor, kappa1: Tensor, kappa2: Tensor, dim: int) -> Tensor:
    """Return their MLS."""
    own = log_c(kappa1.square(), dim) + log_c(kappa2.square(), dim)
    return own - fused_log_c(cosine, kappa1, kappa2, dim)


def fuse(
    mu: Tensor, kappa: Tensor | float, reduce: Literal["sum", "mean"] = "sum"
) -> tuple[Tensor, Tensor]:
    """Multiply ``n`` densities: the direction and the length of ``Σ κᵢ μᵢ``.

    Args:
        mu: Unit mean directions, ``(..., n, d)``.
        kappa: Concentrations, ``(..., n)``.
        reduce: ``"sum"`` for independent evidence. ``"mean"`` divides κ by ``n``, for
            correlated evidence: ensemble members, an image and its mirror, video frames.

    Returns:
        ``mu`` as ``(..., d)`` and ``kappa`` as ``(...)``. Where the evidence cancels, κ is 0
        and the direction, which then means nothing, is the first input's.
    """
    if reduce not in ("sum", "mean"):
        raise ValueError(f"reduce must be 'sum' or 'mean', not {reduce!r}.")
    if mu.ndim < 2 or mu.shape[-2] == 0:
        raise ValueError(f"mu must be (..., n, d) with n of 1 or more, not {tuple(mu.shape)}.")
    directions = direction(mu)
    terms = concentration(kappa).to(mu.device).unsqueeze(-1) * directions
    total = terms.sum(dim=-2) if reduce == "sum" else terms.mean(dim=-2)
    length = torch.linalg.vector_norm(total, dim=-1, keepdim=True)
    cancelled = length == 0
    fused = torch.where(cancelled, directions[..., 0, :], total / length.masked_fill(cancelled, 1))
    dtype = result_dtype(mu, kappa)
    return fused.to(dtype), length.squeeze(-1).to(dtype)
