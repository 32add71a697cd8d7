"""A short console log, or a progress bar in its place."""

import logging
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.progress import progress_bar
from mmhyperface.registry import HOOKS


def _consoles(logger: logging.Logger) -> list[logging.Handler]:
    return [own for own in logger.handlers if not isinstance(own, logging.FileHandler)]


def quieten(logger: logging.Logger) -> None:
    """Keep all but warnings off the console. The log file still gets everything."""
    for handler in _consoles(logger):
        handler.setLevel(max(handler.level, logging.WARNING))


def _is_no_dump(record: logging.LogRecord) -> bool:
    listed = str(record.msg).startswith(("Hooks will be executed", "paramwise_options"))
    return not listed and record.funcName != "_log_env"


def keep_dumps_off_console(logger: logging.Logger) -> None:
    """Leave MMEngine's lists of the environment, config, hooks and rates to the log file."""
    for handler in _consoles(logger):
        handler.addFilter(_is_no_dump)


@HOOKS.register_module()
class ProgressHook(Hook):
    """Show one bar for a whole training run."""

    priority = "LOW"

    def __init__(self, description: str) -> None:
        self.description = description

    @master_only
    def before_train(self, runner: Runner) -> None:
        self.bar = progress_bar(self.description, runner.max_iters, runner.iter, "step")

    @master_only
    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if self.every_n_train_iters(runner, 20) or self.is_last_train_iter(runner):
            loss = runner.message_hub.get_scalar("train/loss").mean(20)
            self.bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self.bar.update()

    @master_only
    def after_train(self, runner: Runner) -> None:
        self.bar.close()
