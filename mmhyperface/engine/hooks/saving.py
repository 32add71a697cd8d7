"""The part of ``RecognizerHook``'s work that must come after every other hook's."""

from typing import Any

import torch
from mmengine.dist import all_gather_object, get_world_size
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from mmhyperface.compat.distributed import meet
from mmhyperface.engine import sharding
from mmhyperface.engine.loop import diverged
from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import RECORD, plain, take_recognizer
from mmhyperface.models.base import recognizer_of, unwrap
from mmhyperface.models.heads.partial_fc import PartialFCHead
from mmhyperface.models.storage import describe


def _is_finite(tensor: torch.Tensor) -> bool:
    # NaN and infinity both reach the extremes, which take no memory to find.
    return not tensor.numel() or bool(torch.stack(tensor.aminmax()).isfinite().all())


def _savers(runner: Runner) -> list[Any]:
    return [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]


class SavingHook(Hook):
    """Make each checkpoint finite, whole, plain and able to rebuild its model.

    A Runner lets only its first process save. What needs them all is therefore done here, just
    before a ``CheckpointHook`` is due.
    """

    priority = 85  # Between "LOW" and the CheckpointHook's "VERY_LOW".
    _ready = False
    _head: Any = None

    def before_train(self, runner: Runner) -> None:
        if any(hook.max_keep_ckpts == 1 for hook in _savers(runner)):
            runner.logger.warning(
                "With max_keep_ckpts=1, the old checkpoint is deleted before the new one is "
                "written, so a kill or a full disk can leave none. Keep 2."
            )

    def before_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        if self._ready:
            meet()  # The first process may still be saving.
        self._ready, self._head = False, None

    def _if_due(self, runner: Runner, by_epoch: bool) -> None:
        every = self.every_n_epochs if by_epoch else self.every_n_train_iters
        last = self.is_last_train_epoch(runner) if by_epoch else self.is_last_train_iter(runner)
        for hook in (hook for hook in _savers(runner) if hook.by_epoch == by_epoch):
            if every(runner, hook.interval, hook.save_begin) or (hook.save_last and last):
                self.prepare_saving(runner)

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        self._if_due(runner, by_epoch=False)

    def after_train_epoch(self, runner: Runner) -> None:
        self._if_due(runner, by_epoch=True)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if any(hook.save_best for hook in _savers(runner)):
            self.prepare_saving(runner)

    def prepare_saving(self, runner: Runner) -> None:
        """Check the weights, and gather a sharded classifier. Every process must call this."""
        if self._ready:
            return
        head = recognizer_of(runner.model).head
        shard = [head.weight] if isinstance(head, PartialFCHead) else []
        finite = all(map(_is_finite, [*runner.model.state_dict().values(), *shard]))
        if not all(all_gather_object(finite)):
            raise InputError(
                f"The weights are not finite, so they were not saved. {diverged(runner)}"
            )
        self._ready, self._head = True, sharding.gather_head(head) if shard else None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        model = recognizer_of(runner.model)
        if get_world_size() == 1:
            self.prepare_saving(runner)
        elif not self._ready and isinstance(model.head, PartialFCHead):
            raise InputError("Only a CheckpointHook can save a PartialFCHead. Or use FaceRunner.")
        take_recognizer(checkpoint, "" if model is unwrap(runner.model) else "student")
        if self._head is not None:
            checkpoint["state_dict"]["head.weight"], state = self._head
            checkpoint[sharding.ROW_STATE] = state if "optimizer" in checkpoint else {}
        checkpoint[RECORD] = describe(model)
        checkpoint["meta"]["steps_per_epoch"] = len(runner.train_dataloader)
        scalars = checkpoint["message_hub"]["log_scalars"]
        for key, history in scalars.items():
            scalars[key] = [torch.from_numpy(column) for column in history.data]
        checkpoint.update(plain({k: v for k, v in checkpoint.items() if k != "state_dict"}))
