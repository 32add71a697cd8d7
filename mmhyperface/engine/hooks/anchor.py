"""Keeping a finished student near its start."""

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.errors import InputError
from mmhyperface.models.base import recognizer_of
from mmhyperface.models.storage import load_recognizer
from mmhyperface.registry import HOOKS


@HOOKS.register_module()
class AnchorHook(Hook):
    """After the last step, take a ``FinishedRecognizer`` part of the way back to its start.

    On few faces a student forgets, and the mean of two sets of weights brings some of that back.

    Args:
        share: How much of the way from the start is kept.
    """

    def __init__(self, share: float = 0.8) -> None:
        if not 0 < share <= 1:
            raise InputError(f"AnchorHook's share must be above 0 and at most 1, not {share}.")
        self.share = share

    def before_train(self, runner: Runner) -> None:
        if recognizer_of(runner.model).source is None:
            raise InputError("AnchorHook needs a FinishedRecognizer as the student. Remove it.")

    @torch.no_grad()
    def after_train_iter(self, runner: Runner, *_: object, **__: object) -> None:
        if self.is_last_train_iter(runner):
            model = recognizer_of(runner.model)
            start = model.split(dict(load_recognizer(str(model.source)).named_parameters()))["mu"]
            for name, value in start.items():
                model.get_parameter(name).lerp_(value.to(model.device), 1 - self.share)
