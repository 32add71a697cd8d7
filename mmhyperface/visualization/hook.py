"""Sending a run's curves to its visualiser."""

from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.engine.hooks.recognizer import metric_details
from mmhyperface.registry import HOOKS


@HOOKS.register_module()
class CurveHook(Hook):
    """After each validation and test, draw the ROC, the DET and any rejection curves.

    They go to each of the visualiser's back ends, such as ``TensorboardVisBackend``.
    """

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._draw(runner, runner.val_evaluator, "val")

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._draw(runner, runner.test_evaluator, "test")

    @master_only
    def _draw(self, runner: Runner, evaluator: Any, split: str) -> None:
        # Every run imports this module, and few need matplotlib's figures.
        from mmhyperface.visualization.curves import score_figures
        from mmhyperface.visualization.drawing import render, show_figures

        figures = score_figures(metric_details(evaluator))
        images = {f"{split}_{name}": render(figure) for name, figure in figures.items()}
        show_figures(runner.visualizer, images, runner.iter)
