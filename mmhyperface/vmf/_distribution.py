"""The vMF distribution as a ``torch.distributions.Distribution``."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Gamma, constraints, register_kl
from torch.nn.functional import normalize

from mmhyperface.vmf import _functional as functional

# Wood's sampler accepts at least 65% of its proposals. A fixed number of rounds leaves a
# sample unaccepted with a probability under 1e-14, and never asks the device if it is done.
_PROPOSALS = 32


class _UnitSphere(constraints.Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        tolerance = max(1e-4, 2 * torch.finfo(value.dtype).eps)
        return (torch.linalg.vector_norm(functional.widen(value), dim=-1) - 1).abs() < tolerance

    def __repr__(self) -> str:
        return "UnitSphere()"


def _sample_gap(kappa: Tensor, dim: int) -> Tensor:
    """Draw ``1 − μᵀz`` by Wood's (1994) rejection, rearranged not to cancel at high κ."""
    m = dim - 1
    b = m / (2 * kappa + (4 * kappa.square() + m**2).sqrt())
    peak = 2 * b / (1 + b)
    gamma = Gamma(torch.full_like(kappa, m / 2), torch.ones_like(kappa), validate_args=False)
    gap = peak
    for _ in range(_PROPOSALS):
        x, y = gamma.sample(), gamma.sample()
        proposal = 2 * b * x / (y + b * x)
        log_ratio = kappa * (peak - proposal) + m * torch.log((1 + b) * (x + y) / (2 * (y + b * x)))
        gap = torch.where(torch.rand_like(kappa).log() <= log_ratio, proposal, gap)
    return gap


class VonMisesFisher(Distribution):
    """The von Mises-Fisher distribution on the unit sphere. Samples carry no gradient.

    Args:
        loc: Unit mean directions, ``(..., d)``.
        concentration: κ, ``(...)``; 0 is the uniform distribution.
        validate_args: As for every torch distribution. Validation reads values back from the
            device; pass ``False`` in a training step.
    """

    arg_constraints = {"loc": _UnitSphere(), "concentration": constraints.nonnegative}  # noqa: RUF012
    support = _UnitSphere()

    def __init__(
        self, loc: Tensor, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if loc.ndim < 1 or loc.shape[-1] < 2:
            raise ValueError(f"loc must be (..., d) with d of 2 or more, not {tuple(loc.shape)}.")
        dtype = functional.result_dtype(loc, concentration)
        concentration = torch.as_tensor(concentration, dtype=dtype, device=loc.device)
        batch_shape = torch.broadcast_shapes(loc.shape[:-1], concentration.shape)
        self.loc = loc.expand(*batch_shape, -1)
        self.concentration = concentration.expand(batch_shape)
        super().__init__(batch_shape, loc.shape[-1:], validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "VonMisesFisher":
        new = self._get_checked_instance(VonMisesFisher, _instance)
        VonMisesFisher.__init__(new, self.loc, self.concentration.expand(batch_shape), False)
        new._validate_args = self._validate_args
        return new

    @property
    def mean(self) -> Tensor:
        """``A(κ) μ``, which lies inside the sphere."""
        length = functional.mean_resultant_length(self.concentration, self.event_shape[0])
        return length.unsqueeze(-1) * self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def entropy(self) -> Tensor:
        return functional.entropy(self.concentration, self.event_shape[0])

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return -functional.kl_dirac(self.loc, self.concentration, value)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(torch.Size(sample_shape))
        loc = normalize(functional.widen(self.loc), dim=-1)
        kappa = functional.widen(self.concentration).expand(shape[:-1])
        gap = _sample_gap(kappa, shape[-1]).unsqueeze(-1)
        noise = torch.randn(shape, dtype=loc.dtype, device=loc.device)
        tangent = normalize(noise - (noise * loc).sum(dim=-1, keepdim=True) * loc, dim=-1)
        sine = (gap * (2 - gap)).clamp(min=0).sqrt()
        return ((1 - gap) * loc + sine * tangent).to(self.concentration.dtype)


@register_kl(VonMisesFisher, VonMisesFisher)
def _kl(p: VonMisesFisher, q: VonMisesFisher) -> Tensor:
    return functional.kl_divergence(p.loc, p.concentration, q.loc, q.concentration)
