"""Tempering during training, where no people are held out for it."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.datasets.access import probe
from mmhyperface.models.base import evaluating, recognizer_of
from mmhyperface.registry import HOOKS
from mmhyperface.scoring.tempering import presumed_tempering

_IMAGES = 64


@HOOKS.register_module()
class TemperingHook(Hook):
    """Before a κ is validated or saved, temper it cautiously around its median on training faces.

    ``calibrate``, or a pipeline's ``tempering``, replaces that by a fit on other people.
    """

    priority = "BELOW_NORMAL"  # After ``EMAHook`` has swapped its weights in, before the saving.

    def __init__(self) -> None:
        self._dataset: Any = None

    def before_train(self, runner: Runner) -> None:
        if getattr(recognizer_of(runner.model), "has_kappa", False):
            self._dataset = runner.train_dataloader.dataset

    def _temper(self, runner: Runner) -> None:
        if self._dataset is None:
            return
        with evaluating(model := recognizer_of(runner.model)):
            batches = map(model.data_preprocessor, probe(self._dataset, _IMAGES, clean=True))
            kappas = [model.embed_batch(b["inputs"], b["data_samples"]).kappa for b in batches]
        model.set_tempering(presumed_tempering(float(torch.cat(kappas).median())))

    def before_val_epoch(self, runner: Runner) -> None:
        self._temper(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._temper(runner)
