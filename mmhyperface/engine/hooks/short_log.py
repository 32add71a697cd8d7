"""A bound on the log's history, which MMEngine copies whole to add one value."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

KEPT_VALUES = 10_000


class ShortLogHook(Hook):
    """Keep only the latest values of each scalar, so that a step's cost does not grow."""

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        # Histories appear with their first value, and are replaced when a run resumes.
        for history in runner.message_hub.log_scalars.values():
            history.max_length = max(KEPT_VALUES, runner.log_processor.window_size)


def shorten_log(runner: Runner) -> None:
    """Add the hook, unless the log has custom statistics, which may span the whole run."""
    present = any(isinstance(hook, ShortLogHook) for hook in runner.hooks)
    if not present and not runner.log_processor.custom_cfg:
        runner.register_hook(ShortLogHook())
