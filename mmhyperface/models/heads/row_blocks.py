"""A large classifier's scores and gradient, worked a block of rows at a time.

No normalised copy of the rows is made, and no copy of the sampled ones. Their gradient stays as
two thin factors, and is multiplied out only block by block, as the optimiser takes it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_LEFT_OUT = -1e20  # As a cosine. It is finite, so that its product with a weight of 0 is 0.


def block_slices(count: int, like: Tensor) -> list[slice]:
    # A CPU is fastest on blocks that stay in its cache; a GPU, on few large launches.
    size = 1 << (10 if like.is_cpu else 16)
    return [slice(start, start + size) for start in range(0, count, size)]


def read_rows(table: Tensor, where: slice | Tensor) -> Tensor:
    """A view of a slice, or a copy of listed rows."""
    return table[where] if isinstance(where, slice) else table.index_select(0, where)


def _blocks(weight: Tensor, sample: Tensor | None) -> Iterator[tuple[slice, slice | Tensor]]:
    """Yield each block's place among the scored rows, and among all rows."""
    for block in block_slices(len(weight if sample is None else sample), weight):
        yield block, block if sample is None else sample[block]


class _Factors(NamedTuple):
    """The sampled rows' gradient is ``pulls @ mu − radial · rows``."""

    sample: Tensor | None
    pulls: Tensor
    mu: Tensor
    radial: Tensor


class RowGradient:
    """What the backward passes since the last update left for a classifier's rows.

    Attributes:
        touched: Which rows were scored, ``(n, 1)``, if ``blocks`` yields others too.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._last: _Factors | None = None
        self._sum: Tensor | None = None
        self.touched: Tensor | None = None

    def __bool__(self) -> bool:
        return self._last is not None or self._sum is not None

    def add(self, weight: Tensor, factors: _Factors) -> None:
        if not self:
            self._last = factors
            return
        # Listing the rows that several samples share would wait for the GPU, so sum over all rows.
        if self._sum is None:
            self._sum = torch.zeros_like(weight)
            self.touched = torch.zeros_like(weight[:, :1], dtype=torch.bool)
        assert self.touched is not None
        for term in filter(None, (self._last, factors)):
            for where, _, gradient in self._multiplied(weight, term):
                self._sum[where] += gradient
                self.touched[where] = torch.ones_like(gradient[:, :1], dtype=torch.bool)
        self._last = None

    def scale(self, factor: Tensor) -> None:
        if self._sum is not None:
            self._sum.mul_(factor)
        elif (last := self._last) is not None:
            self._last = last._replace(mu=last.mu * factor, radial=last.radial * factor)

    @staticmethod
    def _multiplied(weight: Tensor, factors: _Factors) -> Iterator[tuple[Any, Tensor, Tensor]]:
        for block, where in _blocks(weight, factors.sample):
            rows, product = read_rows(weight, where), factors.pulls[block] @ factors.mu
            yield where, rows, product.addcmul_(rows, factors.radial[block, None], value=-1)

    def blocks(self, weight: Tensor) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """Yield places in ``weight``, their rows from ``read_rows``, and their gradient."""
        if self._sum is not None:
            for block in block_slices(len(weight), weight):
                yield block, weight[block], self._sum[block]
        elif self._last is not None:
            yield from self._multiplied(weight, self._last)


class Scored(NamedTuple):
    """What a step scores.

    Attributes:
        weight: All of this process's rows, ``(n, d)``.
        sample: Those that are scored, or ``None`` for all.
        own: Each image's own row among the scored ones, or any row, ``(b,)``.
        here: Whether that is its own, ``(b,)``.
        scale: Multiplies the cosines.
        gradient: Gets the rows' gradient, unless they are frozen.
    """

    weight: Tensor
    sample: Tensor | None
    own: Tensor
    here: Tensor
    scale: float
    gradient: RowGradient | None


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mu: Tensor, _: Tensor, scored: Scored) -> tuple[Tensor, Tensor]:
        weight, sample, own, here, scale, _gradient = scored
        count = len(weight if sample is None else sample)
        cosine, inverse = mu.new_empty(count, len(mu)), mu.new_empty(count, 1)
        for block, where in _blocks(weight, sample):
            rows = read_rows(weight, where)
            torch.linalg.vector_norm(rows, dim=1, keepdim=True, out=inverse[block])
            torch.mm(rows, mu.T, out=cosine[block]).div_(inverse[block].clamp_(min=1e-12))
        own_cosine = cosine.gather(0, own[None])[0]
        cosine.scatter_(0, own[None], own_cosine.masked_fill(here, _LEFT_OUT)[None])
        parts = [(scale * cosine[block]).logsumexp(dim=0) for block in block_slices(count, mu)]
        others = torch.stack(parts).logsumexp(dim=0)
        ctx.save_for_backward(mu, cosine, inverse.reciprocal_(), own_cosine, others)
        ctx.scored = scored
        return own_cosine, others

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, on_own: Tensor, on_others: Tensor) -> tuple[Tensor, None, None]:
        mu, cosine, inverse, own_cosine, others = ctx.saved_tensors
        weight, sample, own, _, scale, gradient = ctx.scored
        pulls, radial = torch.empty_like(cosine), mu.new_empty(len(cosine))
        # A caller may run the backward pass under autocast.
        with torch.autocast(mu.device.type, enabled=False):
            on_mu = weight[own if sample is None else sample[own]] * on_own[:, None] * inverse[own]
            for block, where in _blocks(weight, sample):
                pull = torch.mul(cosine[block], scale, out=pulls[block]).sub_(others).exp_()
                pull.mul_(scale * on_others).mul_(inverse[block])
                radial[block] = torch.linalg.vecdot(pull, cosine[block])
                on_mu.addmm_(pull.T, read_rows(weight, where))
            if gradient is not None:
                own_pull = on_own * inverse[own, 0]
                pulls.scatter_add_(0, own[None], own_pull[None])
                radial.index_add_(0, own, own_pull * own_cosine).mul_(inverse[:, 0])
                gradient.add(weight, _Factors(sample, pulls, mu.detach(), radial))
        return on_mu, None, None


def score_rows(mu: Tensor, scored: Scored) -> tuple[Tensor, Tensor]:
    """Return each image's cosine to its own row, and the log-sum-exp of its other logits."""
    # With this input, the rows get their gradient even if mu needs none.
    stand_in = torch.empty(0, requires_grad=scored.gradient is not None)
    return _Scores.apply(mu, stand_in, scored)
