"""Partial FC (An et al., 2021): the classifier sharded over processes, with sampled negatives."""

import copy
from typing import Any

import torch
from mmengine.dist import all_gather, all_reduce, get_dist_info
from torch import Tensor
from torch.nn import functional

from mmhyperface.datasets.sources.face_set import shard_rows
from mmhyperface.errors import InputError
from mmhyperface.models.base import at_least_float32
from mmhyperface.models.heads.margin import INITIAL_STD, MarginHead
from mmhyperface.models.heads.row_blocks import RowGradient, Scored, score_rows
from mmhyperface.registry import MODELS

_ROWS_A_SEED = 4096


def _gather(local: Tensor) -> Tensor:
    """Join every process's batch. All have the same size."""
    return torch.cat(all_gather(local.contiguous()))


def _summed(value: Tensor) -> Tensor:
    """Sum over processes. Each computes the same loss from it, so the gradient passes as it is."""
    total = value.detach().clone()
    all_reduce(total)
    return total + (value - value.detach())


def _gather_norms(local: Tensor) -> Tensor:
    """Every process works out the whole gradient of these, and DDP will average it."""
    rank, world_size = get_dist_info()
    parts = list(_gather(local.detach()).chunk(world_size))
    parts[rank] = parts[rank] + world_size * (local - local.detach())
    return torch.cat(parts)


class _GatherEmbeddings(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        return _gather(local)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        rank, world_size = get_dist_info()
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        all_reduce(gradient)
        # The loss is a mean over all processes' images already, and DDP will average again.
        return gradient.chunk(world_size)[rank] * world_size


@MODELS.register_module()
class PartialFCHead(MarginHead):
    """A ``MarginHead`` for hundreds of thousands of people. See ``ShardedOptimWrapper``.

    Each process holds its own rows, outside the parameters and the state dict, so that DDP and
    the Runner never copy one process's over another's. A step touches only the sampled rows,
    momentum and weight decay included. Checkpoints hold the classifier whole, as ``MarginHead``'s
    do, so either head continues from the other's.

    Args:
        num_classes: The number of people.
        in_channels: The embedding's size; ``FaceRecognizer`` passes it.
        sample_rate: The share of its rows that each process scores in a step: the batch's own
            classes, and random others. Never fewer rows than the batch has images.
        **options: ``MarginHead``'s other arguments.

    Attributes:
        rows: The classes of this process.
        weight: Their rows.
        row_state: The optimiser's state for them.
    """

    def __init__(
        self, num_classes: int, in_channels: int, sample_rate: float = 1.0, **options: Any
    ) -> None:
        if not 0 < sample_rate <= 1:
            raise InputError(f"sample_rate must be above 0 and at most 1, not {sample_rate}.")
        super().__init__(num_classes, in_channels, **options)
        self.sample_rate = sample_rate
        self.row_state: dict[str, Tensor] = {}
        self._gradient = RowGradient()

    def _new_weight(self) -> Tensor:
        rank, world_size = get_dist_info()
        if self.num_classes < world_size:
            raise InputError(f"{self.num_classes} people cannot be sharded over {world_size}.")
        self.rows = rows = shard_rows(self.num_classes, rank, world_size)
        # Drawn in fixed blocks, so that a class starts the same on any number of processes.
        seed = torch.initial_seed()
        weight = torch.empty(len(rows), self.shape[1])
        for start in range(rows.start - rows.start % _ROWS_A_SEED, rows.stop, _ROWS_A_SEED):
            generator = torch.Generator().manual_seed(hash((seed, start)) % (1 << 32))
            block = torch.randn(_ROWS_A_SEED, self.shape[1], generator=generator) * INITIAL_STD
            low, high = max(start, rows.start), min(start + _ROWS_A_SEED, rows.stop)
            weight[low - rows.start : high - rows.start] = block[low - start : high - start]
        return weight

    def _apply(self, fn: Any, recurse: bool = True) -> "PartialFCHead":
        self.weight = fn(self.weight)
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any, **__: Any) -> None:
        if (centers := state_dict.get(f"{prefix}weight")) is not None:
            self.load_centers(centers)

    def load_centers(self, centers: Tensor) -> None:
        self.weight.copy_(centers[self.rows.start : self.rows.stop])

    def _local(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the row of each process's labels here, or any row, and whether it is here."""
        rows = _gather(labels) - self.rows.start
        return rows.clamp(0, len(self.rows) - 1), (rows >= 0) & (rows < len(self.rows))

    def centers(self, labels: Tensor) -> Tensor:
        rows, here = self._local(labels)
        rank, world_size = get_dist_info()
        found = _summed(self.weight[rows] * here[:, None])
        return functional.normalize(found.chunk(world_size)[rank], dim=-1)

    def _sample(self, rows: Tensor, here: Tensor) -> Tensor | None:
        """Draw rows in rising order; ``None`` for all. A fixed count needs no word from the GPU."""
        count = max(int(self.sample_rate * len(self.rows)), len(rows))
        if count >= len(self.rows):
            return None
        priority = torch.rand(len(self.rows), device=rows.device)
        priority.index_add_(0, rows, 2.0 * here.to(priority.dtype))
        return priority.topk(count, sorted=False).indices.sort().values

    def forward(self, mu: Tensor, labels: Tensor, norm: Tensor | None = None) -> Tensor:
        """Return the mean loss over every process's batch, all of which the margin sees."""
        # As a decorator, this would import the compiler at every start.
        loss = torch.compiler.disable(self._loss) if torch.compiler.is_compiling() else self._loss
        return loss(mu, labels, norm)

    def _loss(self, mu: Tensor, labels: Tensor, norm: Tensor | None) -> Tensor:
        with torch.autocast(mu.device.type, enabled=False):
            rows, here = self._local(labels)
            sample = self._sample(rows, here)
            if sample is not None:
                rows = torch.searchsorted(sample, rows).clamp(max=len(sample) - 1)
            gradient = None if self.frozen else self._gradient
            own, others = score_rows(
                _GatherEmbeddings.apply(at_least_float32(mu)),
                Scored(self.weight, sample, rows, here, self.scale, gradient),
            )
            peak = others.detach().clone()
            all_reduce(peak, "max")
            total, cosine = _summed(torch.stack([(others - peak).exp(), own * here]))
            norm = torch.ones_like(cosine) if norm is None else _gather_norms(norm)
            target = self.scale * self.margin(cosine, norm)
            return self._total(functional.softplus(total.log() + peak - target).mean(), norm)

    def take_row_gradient(self) -> RowGradient:
        """Hand over what the backward passes have left since the last call."""
        taken = copy.copy(self._gradient)
        self._gradient.clear()
        return taken
