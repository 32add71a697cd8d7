"""Exact search by MLS, at little more than the cost of the cosines.

With ``F(κ) = −log C(κ)``, an entry of concentration κ scores, up to the query's own term,
``F(‖κ_q μ_q + κ μ‖) − F(κ)``. That rises with the cosine, but it is not monotonic in κ.

Both terms are log-partition functions along a line, so both are convex in κ. Between ``low``
and ``high`` the first lies under its chord. The second lies at most
``(high − low) (A(high) − A(low)) / 4`` under its own, as it lies above its tangents at the
ends, whose slopes are ``A``. The difference of the chords is linear, and so highest at an end:

    score(κ, cos) ≤ max(score(low, best), score(high, best)) + (high − low) (A(high) − A(low)) / 4

where ``best`` is the highest cosine of a block of entries. Sorting by κ makes the blocks' ranges
narrow, and only the blocks whose bound reaches the score to beat are looked at.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.vmf import _functional as functional
from mmhyperface.vmf._functional import likelihood_of_cosine

_BLOCK = 64
# Under 32 MiB of float32 each: glibc maps anything larger afresh every time.
_MOST_ENTRIES = 1 << 13
_COSINES_AT_ONCE = 8_200_000
_BLOCKS_AT_ONCE = 1 << 10
_PAIRS_AT_ONCE = 1 << 9


def _rounds_products() -> bool:
    """Whether torch may multiply float32 matrices in TF32 or in bfloat16."""
    try:
        return torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # It refuses to say, once a backend's fp32_precision allows that.
        return True


def growing_slices(size: int, seen: int = 0, first: int = _BLOCK) -> Iterator[slice]:
    """Cut ``size`` entries into runs that are never longer than all that came before.

    The score to beat then tightens before much has been scored against a weak one.
    """
    start = 0
    while start < size:
        stop = min(size, start + min(max(first, seen + start), _MOST_ENTRIES))
        yield slice(start, stop)
        start = stop


def candidates(
    mu_q: Tensor, kappa_q: Tensor, mu_g: Tensor, kappa_g: Tensor, floor: Tensor, slack: float = 0
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield every pair whose MLS reaches its query's ``floor``: queries, entries and scores.

    ``slack`` is added to each cosine, to cover its rounding. Queries come in rising order.
    """
    dim, size = mu_q.shape[-1], len(kappa_g)
    order = kappa_g.argsort()
    order = torch.cat([order, order[-1:].expand(-size % _BLOCK)])
    kappa = kappa_g[order].view(-1, _BLOCK)
    real = (torch.arange(len(order), device=order.device) < size).view(-1, _BLOCK)
    ends = kappa[:, [0, -1]]
    gap = (ends.diff() * functional.mean_resultant_length(ends, dim).diff() / 4).squeeze(-1)
    # Put in order whichever is smaller: the entries, or their cosines.
    few = len(mu_q) < dim // 4
    entries = mu_g if few else mu_g.index_select(0, order)
    step = max(1, _COSINES_AT_ONCE // len(order))
    product = entries.new_empty(min(step, len(mu_q)), len(entries))
    for start in range(0, len(mu_q), step):
        own = slice(start, start + step)
        # With out=, autocast leaves the product alone.
        cosine = torch.mm(mu_q[own].detach(), entries.detach().T, out=product[: len(mu_q[own])])
        cosine = (cosine[:, order] if few else cosine).view(len(cosine), -1, _BLOCK)
        best = cosine.amax(dim=-1).to(kappa.dtype) + slack
        bounds = (likelihood_of_cosine(best, kappa_q[own, None], end, dim) for end in ends.T)
        alive = (torch.maximum(*bounds) + gap >= floor[own, None]).nonzero()
        for part in alive.split(_BLOCKS_AT_ONCE):
            rows, blocks = part.T
            cosines, queries = cosine[rows, blocks].to(kappa.dtype) + slack, rows + start
            scores = likelihood_of_cosine(cosines, kappa_q[queries, None], kappa[blocks], dim)
            pair, place = ((scores >= floor[queries, None]) & real[blocks]).nonzero().T
            yield queries[pair], order[blocks[pair] * _BLOCK + place], scores[pair, place]


def _tensor(values: Any, device: torch.device) -> Tensor:
    if not isinstance(values, Tensor) and not (
        values.flags.writeable and values.flags.c_contiguous
    ):
        values = values.copy()  # torch shares no memory that is read-only, as a map's often is.
    return torch.as_tensor(values, device=device)


def merge(best: Tensor, entries: Tensor, rows: Tensor, indices: Tensor, scores: Tensor) -> None:
    """Update each query's ``best`` scores and their ``entries``, by pairs whose ``rows`` rise."""
    queries, row, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
    k, room = best.shape[1], (0, int(counts.max()))
    place = k + torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[row]
    all_scores = torch.nn.functional.pad(best[queries], room, value=-math.inf)
    all_indices = torch.nn.functional.pad(entries[queries], room, value=-1)
    all_scores[row, place], all_indices[row, place] = scores, indices
    best[queries], kept = all_scores.topk(k)
    entries[queries] = all_indices.gather(1, kept)


class TopK:
    """The ``k`` best entries so far for each query, of a gallery that arrives in parts.

    Attributes:
        scores: Falling, ``(q, k)``; minus infinity where fewer have arrived.
        indices: Into all that has arrived, ``(q, k)``.
    """

    def __init__(self, mu: Tensor, kappa: Tensor, k: int) -> None:
        self._mu = normalize(functional.widen(mu.detach()), dim=-1)
        self._kappa = self._checked(kappa.detach(), self._mu, "query", 0)
        self.scores = self._kappa.new_full((len(mu), k), -math.inf)
        self.indices = torch.full_like(self.scores, -1, dtype=torch.long)
        self._seen = 0

    @staticmethod
    def _checked(kappa: Tensor, lengths: Tensor, what: str, first: int) -> Tensor:
        """A NaN would lose every comparison, and so go unnoticed."""
        sound = kappa.isfinite() & (kappa >= 0) & lengths.isfinite().all(dim=-1)
        if not sound.all():
            raise ValueError(
                f"{what} {first + int(sound.byte().argmin())} has a non-finite mu, or a negative "
                "or non-finite kappa."
            )
        return functional.widen(kappa)

    @torch.no_grad()
    def add(self, mu: Any, kappa: Any) -> None:
        """Take more entries, as tensors or NumPy arrays, which are read a slice at a time."""
        device, k = self._mu.device, self.scores.shape[1]
        for part in growing_slices(len(mu), self._seen, k):
            self._add(_tensor(mu[part], device), _tensor(kappa[part], device))

    def _add(self, mu: Tensor, kappa: Tensor) -> None:
        dim, rough = mu.shape[-1], mu.float()
        lengths = torch.linalg.vector_norm(rough, dim=-1, keepdim=True)
        kappa = self._checked(kappa, lengths, "gallery entry", self._seen)
        # Candidates come from float32 cosines, so allow for the worst that those can round, and
        # for vectors that were rounded off the sphere. Only candidates are scored in float64.
        slack = (dim + 4) * 2.0**-23 + float((lengths - 1).abs().max())
        if _rounds_products():
            slack += 2.0**-6
        floor = self.scores[:, -1].clone()
        for rows, columns, _ in candidates(
            self._mu.float(), self._kappa, rough, kappa, floor, slack
        ):
            if len(rows):
                pairs = zip(rows.split(_PAIRS_AT_ONCE), columns.split(_PAIRS_AT_ONCE), strict=True)
                cosine = torch.cat([self._cosine(r, mu.index_select(0, c)) for r, c in pairs])
                scores = likelihood_of_cosine(cosine, self._kappa[rows], kappa[columns], dim)
                merge(self.scores, self.indices, rows, columns + self._seen, scores)
        self._seen += len(mu)

    def _cosine(self, rows: Tensor, mu: Tensor) -> Tensor:
        mu = functional.widen(mu)
        lengths = torch.linalg.vector_norm(mu, dim=-1).clamp(min=1e-30)
        return torch.linalg.vecdot(self._mu.index_select(0, rows), mu) / lengths


def topk(
    mu_q: Tensor, kappa_q: Tensor | float, mu_g: Any, kappa_g: Any, k: int
) -> tuple[Tensor, Tensor]:
    """Find each query's ``k`` best gallery entries by MLS, exactly, in bounded memory.

    Unlike the rest of this module it waits for the device, and it refuses NaN.

    Args:
        mu_q: Unit queries, ``(..., d)``.
        kappa_q: Their concentrations, ``(...)``.
        mu_g: The gallery's unit vectors, ``(n, d)``: a tensor on any device, or a NumPy array,
            which may be memory-mapped.
        kappa_g: Their concentrations, ``(n,)``.
        k: How many to find. A smaller gallery gives all that it has.

    Returns:
        The scores, falling, and the entries' indices: both ``(..., k)``.
    """
    dim, device = mu_q.shape[-1], mu_q.device
    if isinstance(kappa_g, float | int) or not kappa_g.ndim:
        kappa_g = torch.as_tensor(kappa_g, dtype=mu_q.dtype).expand(len(mu_g))
    if k < 1 or mu_g.ndim != 2 or mu_g.shape[1] != dim or tuple(kappa_g.shape) != (len(mu_g),):
        raise ValueError(
            f"topk needs k of 1 or more and a gallery of (n, {dim}) and (n,), not {k}, "
            f"{tuple(mu_g.shape)} and {tuple(kappa_g.shape)}."
        )
    inputs = mu_q, kappa_q, _tensor(mu_g[:1], device), _tensor(kappa_g[:1], device)
    kappa = functional.concentration(kappa_q).to(device)
    shape, k = torch.broadcast_shapes(mu_q.shape[:-1], kappa.shape), min(k, len(mu_g))
    mu, kappa = mu_q.expand(*shape, dim).reshape(-1, dim), kappa.expand(shape).reshape(-1)
    best = TopK(mu, kappa, k)
    best.add(mu_g, kappa_g)
    scores = best.scores
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
        index = best.indices.cpu().numpy()
        entries = _tensor(mu_g[index], device), _tensor(kappa_g[index], device)
        scores = functional.mutual_likelihood(mu[:, None], kappa[:, None], *entries)
    return scores.to(functional.result_dtype(*inputs)).view(*shape, k), best.indices.view(*shape, k)
