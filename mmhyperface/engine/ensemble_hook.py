"""Checks on the teachers of a distillation."""

from itertools import combinations
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from mmhyperface.engine.preparation import unwrap
from mmhyperface.errors import InputError
from mmhyperface.models import BEATeacher
from mmhyperface.registry import HOOKS

_IDENTICAL_DEGREES = 0.05


def pairwise_degrees(mu: Tensor) -> Tensor:
    """Average the angles between members over faces: ``(b, n, d)`` to ``(n, n)``."""
    # The chord keeps its precision at small angles, where acos does not.
    chord = (mu[:, :, None] - mu[:, None]).norm(dim=-1)
    return (2 * (chord / 2).clamp(max=1).asin()).mean(dim=0).rad2deg()


@HOOKS.register_module()
class EnsembleHook(Hook):
    """Report how a distiller's teachers relate, and stop if they cannot be averaged.

    Before the first step it logs each pair's mean angle and each member's share of κ. It warns
    of identical members, and stops a resumed run whose teachers have changed.

    Args:
        max_degrees: Stop if two members are further apart. Unaligned ones are at about 90.
        images: How many training images to measure on.
    """

    priority = "ABOVE_NORMAL"

    def __init__(self, max_degrees: float = 75.0, images: int = 256) -> None:
        if not 0 < max_degrees <= 180 or images < 1:
            raise InputError("EnsembleHook needs max_degrees from 0 to 180, and 1 image or more.")
        self.max_degrees, self.images = max_degrees, images

    @staticmethod
    def _teacher(runner: Runner) -> BEATeacher:
        teacher = getattr(unwrap(runner.model), "teacher", None)
        if teacher is None:
            raise InputError("EnsembleHook needs a BEADistiller. Remove it from custom_hooks.")
        return teacher

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        teacher, mus, kappas = self._teacher(runner), [], []
        device = next(runner.model.parameters()).device
        for batch in runner.train_dataloader.dataset.probe(self.images):
            members: Any = teacher.embed_members(batch["inputs"].to(device))
            mus.append(torch.stack([member.mu for member in members], dim=1))
            kappas.append(torch.stack([member.kappa for member in members], dim=1))
        angles, kappa = pairwise_degrees(torch.cat(mus)).tolist(), torch.cat(kappas)
        shares = (kappa / kappa.sum(dim=1, keepdim=True)).mean(dim=0).tolist()
        runner.message_hub.update_info("ensemble", dict(degrees=angles, kappa_shares=shares))
        for path, share in zip(teacher.paths, shares, strict=True):
            runner.logger.info(f"{path} holds {share:.1%} of the ensemble's κ.")
        for i, j in combinations(range(len(shares)), 2):
            apart = f"{teacher.paths[i]} and {teacher.paths[j]} are {angles[i][j]:.1f}° apart"
            if not angles[i][j] <= self.max_degrees:
                raise InputError(
                    f"{apart}, so they are not aligned. Train later members against the first "
                    "one's classifier (model.head.centers_from), and for long enough."
                )
            if angles[i][j] < _IDENTICAL_DEGREES:
                runner.logger.warning(f"{apart}: identical members add cost and no knowledge.")
            else:
                runner.logger.info(f"{apart}.")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["teachers"] = self._teacher(runner).fingerprints()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        before = checkpoint.get("meta", {}).get("teachers")
        if not runner._resume or before is None:
            return
        teacher = self._teacher(runner)
        now = teacher.fingerprints()
        if sorted(now) != sorted(before):
            changed = [path for path, f in zip(teacher.paths, now, strict=True) if f not in before]
            raise InputError(
                "the teachers have changed since this checkpoint was saved "
                f"({', '.join(changed) or f'{len(before)} members became {len(now)}'}). Restore "
                "them, or start from the checkpoint with load_from in a new work folder."
            )
