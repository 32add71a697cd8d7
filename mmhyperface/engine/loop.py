"""MMEngine's epoch loop, made to resume in the middle of an epoch."""

import copy
import math
from itertools import islice
from typing import Any

import torch
from mmengine.dist import all_gather_object, get_rank
from mmengine.runner import EpochBasedTrainLoop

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
    repeats an unbroken one. With another batch size or number of processes, it goes on at the
    same share of its schedule.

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
        self._stretch: Any = None
        self._skipping = getattr(self.dataloader.dataset, "has_gaps", False)
        wrapper = runner.optim_wrapper
        settings = wrapper if isinstance(wrapper, dict) else {}
        self.accumulation = settings.get("accumulative_counts", 1)
        if isinstance(self.dataloader.sampler, FaceSampler) and self.accumulation > 1:
            # An epoch ends on an update, or its checkpoint would lose the gradient so far.
            self.dataloader.sampler.multiple = self.dataloader.batch_size * self.accumulation
            self._max_iters = self._max_epochs * len(self.dataloader)

    def expect_epochs_of(self, steps: int | None) -> None:
        """Hear how long a checkpoint's epochs were, before its schedule replaces this run's."""
        if steps not in (None, len(self.dataloader)):
            states = [
                {k: v for k, v in s.state_dict().items() if not callable(v)}
                for s in self._schedulers
            ]
            groups = [dict(group) for group in self.runner.optim_wrapper.param_groups]
            self._stretch = steps, copy.deepcopy(states), groups

    @property
    def _schedulers(self) -> list[Any]:
        found = self.runner.param_schedulers
        return found if isinstance(found, list) else []

    def _stretch_schedule(self, before: int, states: list[Any], groups: list[Any]) -> None:
        """An epoch now has another number of steps, so go on at the same share of it."""
        wrapper, now = self.runner.optim_wrapper, len(self.dataloader)
        done = (self._iter - self._epoch * before) * now // before
        self._iter = self._epoch * now + done - done % self.accumulation
        for group, fresh in zip(wrapper.param_groups, groups, strict=True):
            group.update(fresh)
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        wrapper._global_step = self._iter
        wrapper.initialize_count_status(self.runner.model, self._iter, self._max_iters)
        for step in range(1, self._iter + 1):
            ends_epoch = step % now == 0 and step // now <= self._epoch
            for scheduler in self._schedulers:
                if ends_epoch or not scheduler.by_epoch:
                    scheduler.step()
        self.runner.logger.warning(
            f"An epoch had {before} steps and now has {now}. The schedule was stretched to fit, "
            f"and goes on from step {self._iter}; the learning rate was not scaled."
        )

    def run(self) -> Any:
        if self._stretch:
            self._stretch_schedule(*self._stretch)
        return super().run()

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
        if skipped := set().union(*all_gather_object(self._skipped)) - {-1}:
            first = self.dataloader.dataset.faces.place(min(skipped))
            self.runner.logger.warning(f"Skipped {len(skipped)} damaged images, such as {first}.")
        self._skipped = set()
