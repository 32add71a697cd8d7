"""A progress bar in place of the console log."""

from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.progress import progress_bar
from mmhyperface.registry import HOOKS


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
