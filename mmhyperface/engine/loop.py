"""MMEngine's epoch loop, made to resume in the middle of an epoch."""

import math
from itertools import islice
from typing import Any

import torch
from mmengine.dist import all_gather_object, get_rank
from mmengine.runner import EpochBasedTrainLoop

from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.sampler import FaceSampler
from mmhyperface.errors import InputError
from mmhyperface.registry import LOOPS


def diverged(runner: Any) -> str:
    """Return the remedy for a run whose numbers are no longer finite."""
    saved = runner._resume or runner.message_hub.get_info("last_ckpt")
    way = "resume: the last checkpoint is sound" if saved else "start again: nothing was saved yet"
    return f"Lower the learning rate or clip the gradient, and {way}."


@LOOPS.register_module()
class FaceTrainLoop(EpochBasedTrainLoop):
    """What ``train_cfg = dict(by_epoch=True)`` builds under ``FaceRunner``.

    Every step's randomness follows from the seed and the step's number, so a resumed run
    repeats an unbroken one.

    Args:
        runner: Passed by the Runner.
        dataloader: Passed by the Runner.
        patience: Stop after this many non-finite losses in a row.
        **options: ``max_epochs``, ``val_interval`` and the rest of ``EpochBasedTrainLoop``'s.
    """

    _iter: int

    def __init__(self, runner: Any, dataloader: Any, patience: int = 20, **options: Any) -> None:
        super().__init__(runner, dataloader, **options)
        self.patience, self._skipped = max(1, patience), set[int]()
        self._skipping = getattr(self.dataloader.dataset, "has_gaps", False)
        wrapper = runner.optim_wrapper
        settings = wrapper if isinstance(wrapper, dict) else {}
        accumulation = settings.get("accumulative_counts", 1)
        if isinstance(self.dataloader.sampler, FaceSampler) and accumulation > 1:
            # An epoch ends on an update, or its checkpoint would lose the gradient so far.
            self.dataloader.sampler.multiple = self.dataloader.batch_size * accumulation
            self._max_iters = self._max_epochs * len(self.dataloader)

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        done = self._iter - self._epoch * len(self.dataloader)
        batches = self.dataloader
        if isinstance(batches.sampler, FaceSampler):
            batches.sampler.skipped = done * batches.batch_size
        else:
            batches = islice(batches, done, None)
        for index, batch in enumerate(batches, done):
            self.run_iter(index, batch)
        if self._skipping:
            self._report_skipped()
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def run_iter(self, idx: int, data_batch: Any) -> None:
        torch.manual_seed(hash((self.runner.seed, self._iter, get_rank())) % (1 << 32))
        if self._skipping:
            self._skipped.update(map(int, data_batch["data_samples"]["skipped"]))
        super().run_iter(idx, data_batch)
        losses = self.runner.message_hub.get_scalar("train/loss").data[0][-self.patience :]
        if len(losses) == self.patience and not any(map(math.isfinite, losses)):
            raise InputError(
                f"The loss has not been finite for {self.patience} steps, up to step "
                f"{self._iter}. {diverged(self.runner)}"
            )

    def _report_skipped(self) -> None:
        meet()  # The first process may still be saving.
        if skipped := set().union(*all_gather_object(self._skipped)) - {-1}:
            first = self.dataloader.dataset.faces.place(min(skipped))
            self.runner.logger.warning(f"Skipped {len(skipped)} damaged images, such as {first}.")
        self._skipped = set()
