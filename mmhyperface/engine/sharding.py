"""Updating, saving and restoring the rows of a ``PartialFCHead``."""

from typing import Any

import torch
from mmengine.dist import all_gather, get_dist_info, is_main_process
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from mmhyperface.compat.amp import AnyAmpOptimWrapper
from mmhyperface.datasets.sources.face_set import shard_rows
from mmhyperface.errors import InputError
from mmhyperface.models.heads.partial_fc import PartialFCHead
from mmhyperface.models.heads.row_blocks import RowGradient, read_rows
from mmhyperface.registry import OPTIM_WRAPPERS

ROW_STATE = "head_optimizer"
_ROWS_SENT_AT_ONCE = 1 << 16


def sharded_head(model: nn.Module) -> PartialFCHead | None:
    return next((part for part in model.modules() if isinstance(part, PartialFCHead)), None)


@OPTIM_WRAPPERS.register_module()
class ShardedOptimWrapper(OptimWrapper):
    """Also steps the sampled rows, by the same optimiser, schedule, clipping and loss scale.

    A ``PartialFCHead`` needs it; ``FaceRunner`` takes it unasked. The optimiser must treat each
    element for itself, as SGD, Adam and AdamW do.
    """

    clips_rows = True

    def initialize_count_status(self, model: nn.Module, *counts: int, **named: int) -> None:
        """A Runner calls this before the first step, and so shows the wrapper its model."""
        super().initialize_count_status(model, *counts, **named)
        if not hasattr(self, "_head"):
            if (head := sharded_head(model)) is None:
                raise InputError("The model has no PartialFCHead. Use an OptimWrapper.")
            self.attach(head)

    def attach(self, head: PartialFCHead) -> None:
        self._head, self._taken = head, RowGradient()
        # A hook, so that the rows stay as they are whenever the loss scaler skips the step.
        self.optimizer.register_step_post_hook(self._update_rows)

    def step(self, **options: Any) -> None:
        self._taken = self._head.take_row_gradient()
        # An overflow in any process's rows reaches the embeddings of all, so the scaler sees it.
        if (scaler := getattr(self, "loss_scaler", None)) is not None:
            self._taken.scale(1 / scaler.scale(self._head.weight.new_ones(())))
        super().step(**options)
        self._taken.clear()

    def _clip_grad(self) -> None:
        # Values are clipped block by block.
        if not (self._taken and self.clips_rows) or self.grad_name == "grad_value":
            return super()._clip_grad()
        order = float(self.clip_grad_kwargs.get("norm_type", 2))

        def joined(norms: list[Tensor]) -> Tensor:
            return torch.linalg.vector_norm(torch.stack(norms), order)

        blocks = self._taken.blocks(self._head.weight)
        own = joined([torch.linalg.vector_norm(gradient, order) for _, _, gradient in blocks])
        # One number stands in for all shards, so that every process clips by the same norm.
        norm = joined(all_gather(own))
        stand_in = nn.Parameter(torch.zeros_like(norm))
        stand_in.grad = norm.clone()
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        total = self.clip_func([*parameters, stand_in], **self.clip_grad_kwargs)
        self._taken.scale(torch.where(norm > 0, stand_in.grad / norm, 1.0))
        if total is not None:
            self.message_hub.update_scalar("train/grad_norm", total)

    @torch.no_grad()
    def _update_rows(self, optimizer: Any, *_: Any) -> None:
        # A fused optimiser is called on overflow too, and skips the step for itself.
        if not self._taken or getattr(optimizer, "found_inf", False):
            return
        head, touched = self._head, self._taken.touched
        # The last group has the scheduled settings, without any paramwise multiplier.
        settings = {key: value for key, value in self.param_groups[-1].items() if key != "params"}
        updater = type(optimizer)([dict(settings, params=[nn.Parameter(head.weight[:1].clone())])])
        # Where torch keeps the count of steps. A checkpoint's may have been loaded elsewhere.
        counted = (
            head.weight.device if settings.get("fused") or settings.get("capturable") else "cpu"
        )
        before = {k: v if v.ndim else v.to(counted) for k, v in head.row_state.items()}
        limit = (self.clip_grad_kwargs or {}).get("clip_value") if self.clips_rows else None

        def own(rows: Tensor) -> Tensor:
            return rows if touched is None else rows.clone()

        def store(table: Tensor, where: Any, rows: Tensor) -> None:
            if touched is not None:
                table[where] = torch.where(touched[where], rows, table[where])
            elif not isinstance(where, slice):
                table.index_copy_(0, where, rows)
            elif not rows.is_set_to(table[where]):  # Otherwise it was updated in place.
                table[where] = rows

        for where, rows, gradient in self._taken.blocks(head.weight):
            weight = nn.Parameter(own(rows))
            weight.grad = gradient if limit is None else gradient.clamp_(-limit, limit)
            updater.param_groups[0]["params"] = [weight]
            updater.state.clear()
            updater.state[weight] = {
                k: own(read_rows(v, where)) if v.ndim else v.clone() for k, v in before.items()
            }
            updater.step()
            store(head.weight, where, weight)
            for key, value in updater.state[weight].items():
                if isinstance(value, Tensor) and value.ndim:
                    if key not in head.row_state:
                        head.row_state[key] = torch.zeros_like(head.weight)
                    store(head.row_state[key], where, value)
                elif value is not None:
                    head.row_state[key] = torch.as_tensor(value)


@OPTIM_WRAPPERS.register_module()
class ShardedAmpOptimWrapper(ShardedOptimWrapper, AnyAmpOptimWrapper):
    """``ShardedOptimWrapper`` with mixed precision."""


def sharded(kind: type[OptimWrapper]) -> type[ShardedOptimWrapper]:
    """Return a kind of wrapper that also steps the rows."""
    return type(f"Sharded{kind.__name__}", (ShardedOptimWrapper, kind), {})


def _gather_rows(shard: Tensor, num_classes: int) -> Tensor:
    """Join the shards in the first process's host memory, a block at a time."""
    rank, world_size = get_dist_info()
    if world_size == 1 or not shard.ndim:
        return shard.cpu()
    whole = torch.empty(num_classes if is_main_process() else 0, shard.shape[1], dtype=shard.dtype)
    for owner in range(world_size):
        rows = shard_rows(num_classes, owner, world_size)
        for start in range(0, len(rows), _ROWS_SENT_AT_ONCE):
            sent = rows[start : start + _ROWS_SENT_AT_ONCE]
            if owner == rank:
                block = shard[start : start + len(sent)]
            else:
                block = shard.new_empty(len(sent), shard.shape[1])
            torch.distributed.broadcast(block, owner)
            if is_main_process():
                whole[sent.start : sent.stop] = block
    return whole


def gather_head(head: PartialFCHead) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the whole classifier and its optimiser state. Every process must call this."""
    state = sorted(head.row_state.items())
    weight = _gather_rows(head.weight, head.num_classes)
    return weight, {key: _gather_rows(value, head.num_classes) for key, value in state}


def restore_row_state(head: PartialFCHead, state: dict[str, Tensor]) -> None:
    """Take this process's rows of a whole optimiser state."""
    rows, device = slice(head.rows.start, head.rows.stop), head.weight.device
    head.row_state = {
        key: value[rows].to(device, copy=True) if value.ndim else value.clone()
        for key, value in state.items()
    }
