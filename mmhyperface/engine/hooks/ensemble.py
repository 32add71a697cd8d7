"""Checks on the teachers of a distillation."""

from itertools import combinations
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.distillation.distiller import Distiller
from mmhyperface.distillation.teaching import probed
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.fusion.rules import stacked
from mmhyperface.models.base import unwrap
from mmhyperface.registry import HOOKS

_IDENTICAL_DEGREES = 0.05


@HOOKS.register_module()
class EnsembleHook(Hook):
    """Report how a distiller's teachers relate, and stop if they cannot be averaged.

    Before the first step it logs each pair's mean angle and each member's share of κ. It warns
    of identical members, and stops a resumed run whose teachers have changed.

    Args:
        max_degrees: Stop if two members are further apart. Unaligned ones are at about 90.
        images: How many training images to measure on.
    """

    priority = "VERY_HIGH"  # Before a cache is filled, and the teachers leave memory.

    def __init__(self, max_degrees: float = 75.0, images: int = 256) -> None:
        if not 0 < max_degrees <= 180 or images < 1:
            raise InputError("EnsembleHook needs max_degrees from 0 to 180, and 1 image or more.")
        self.max_degrees, self.images = max_degrees, images

    @staticmethod
    def _distiller(runner: Runner) -> Distiller:
        if not isinstance(model := unwrap(runner.model), Distiller):
            raise InputError("EnsembleHook needs a distiller. Remove it from custom_hooks.")
        return model

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        model = self._distiller(runner)
        if (teacher := model.teacher) is None:
            runner.logger.info("The teachers' files are gone; distilling from their cache.")
            return
        batches = probed(model, runner.train_dataloader.dataset, self.images)
        embedded = [teacher.embed_members(*batch) for batch in batches]
        for path, member in zip(teacher.names, embedded[0], strict=True):
            if member.kappa is None:
                runner.logger.warning(f"{path} has no κ; 'mmhyperface fit-kappa' gives it one.")
        mu, kappa = map(torch.cat, zip(*map(stacked, embedded), strict=True))
        angles = degrees_between(mu[:, :, None], mu[:, None]).mean(dim=0).tolist()
        kappa = kappa * teacher.weights
        shares = (kappa / kappa.sum(dim=1, keepdim=True)).mean(dim=0).tolist()
        runner.message_hub.update_info("ensemble", dict(degrees=angles, kappa_shares=shares))
        for path, share in zip(teacher.names, shares, strict=True):
            runner.logger.info(f"{path} holds {share:.1%} of the ensemble's κ.")
        for i, j in combinations(range(len(shares)), 2):
            apart = f"{teacher.names[i]} and {teacher.names[j]} are {angles[i][j]:.1f}° apart"
            if not angles[i][j] <= self.max_degrees:
                raise InputError(
                    f"{apart}, so they are not aligned. Run 'mmhyperface align', or train for "
                    "longer against the first member's classifier (model.head.centers_from)."
                )
            if angles[i][j] < _IDENTICAL_DEGREES:
                runner.logger.warning(f"{apart}: identical members add cost and no knowledge.")
            else:
                runner.logger.info(f"{apart}.")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["teachers"] = self._distiller(runner).origin["members"]

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        before = checkpoint.get("meta", {}).get("teachers")
        if not runner._resume or before is None:
            return
        model = self._distiller(runner)
        now = model.origin["members"]
        if sorted(now) != sorted(before):
            changed = [
                path for path, f in zip(model.member_files, now, strict=False) if f not in before
            ]
            raise InputError(
                f"The teachers have changed since {runner._load_from or 'it'} was saved "
                f"({', '.join(changed) or f'{len(before)} members became {len(now)}'}). Restore "
                "them, or start from the checkpoint with load_from in a new work folder."
            )
