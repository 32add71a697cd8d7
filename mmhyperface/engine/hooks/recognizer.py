"""The hook that every run of a ``FaceRecognizer`` needs."""

from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast, is_main_process
from mmengine.hooks import Hook
from mmengine.logging import HistoryBuffer
from mmengine.runner import Runner

from mmhyperface.datasets.sources.joined import JoinedFaces
from mmhyperface.engine import preparation
from mmhyperface.engine.caching import fill_cache
from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import RECORD, check_record, plain
from mmhyperface.io.files import write_json
from mmhyperface.models import FaceRecognizer, PartialFCHead
from mmhyperface.models.distiller import Distiller
from mmhyperface.models.storage import describe
from mmhyperface.registry import HOOKS

_STUDENT = "student."
_METHOD_STATE = "distiller_state"  # Such as a discriminator; only resuming needs it.


def metric_details(evaluator: Any) -> dict[str, dict[str, Any]]:
    """Gather the whole results of our metrics, with their settings, FARs reached and intervals."""
    return {k: v for m in evaluator.metrics for k, v in getattr(m, "details", {}).items()}


def _write_details(runner: Runner, evaluator: Any, name: str) -> None:
    if is_main_process() and (details := metric_details(evaluator)):
        write_json(path := Path(runner.log_dir) / name, details)
        runner.logger.info(f"Settings, FARs reached and intervals are in {path}.")


@HOOKS.register_module()
class RecognizerHook(Hook):
    """Check a run before its first step, and make its checkpoints self-contained.

    A checkpoint gets the recogniser's own key names, the record that rebuilds it, and nothing
    that ``torch.load(weights_only=True)`` refuses.

    Args:
        min_center_rank: Before frozen centres are used, an image's own must be nearer than this
            share of the others. Chance gives 0.5; 0 turns the check off.
    """

    priority = "HIGH"

    def __init__(self, min_center_rank: float = 0.75) -> None:
        self.min_center_rank = min_center_rank
        self._loaded: set[str] = set()

    def before_run(self, runner: Runner) -> None:
        # Only the loops that this run uses have been built.
        for loop in (runner._val_loop, runner._test_loop):
            for metric in getattr(getattr(loop, "evaluator", None), "metrics", ()):
                if getattr(loop.dataloader.dataset, "skip_damaged", False):
                    raise InputError("A test set cannot skip images. Remove its skip_damaged.")
                if hasattr(metric, "bind"):
                    metric.bind(loop.dataloader.dataset.faces)
                if getattr(metric, "needs_raw", False):
                    preparation.unwrap(runner.model).keep_raw = True

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        _write_details(runner, runner.val_evaluator, f"val_{runner.iter}.json")

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        _write_details(runner, runner.test_evaluator, "test.json")

    def before_train(self, runner: Runner) -> None:
        model = preparation.unwrap(runner.model)
        recognizer, dataset = preparation.recognizer_of(model), runner.train_dataloader.dataset
        if isinstance(dataset.faces, JoinedFaces):
            raise InputError(
                "FaceSets' labels clash, so it is for testing. Train on a FaceDataset."
            )
        describe(recognizer)  # A model that cannot be saved should fail now.
        if not len(runner.train_dataloader):
            raise InputError(
                f"{dataset.faces.source} has {len(dataset)} images, less than one batch for each "
                "process. Lower train_dataloader.batch_size."
            )
        if not recognizer.trains_mu and not self._loaded:
            raise InputError(
                "κ is trained on a finished recogniser, and none was loaded. Set load_from to "
                "its checkpoint, or set model.joint=True to train μ too."
            )
        if recognizer.head is not None:
            self._prepare_classifier(runner, recognizer, dataset)
        elif model is recognizer:
            raise InputError("Training needs class centres. Give the model a MarginHead as head.")
        if isinstance(model, Distiller) and model.cache is not None:
            fill_cache(model, runner.train_dataloader)
            dataset.cache, model.teacher = model.cache, None
        if recognizer.kappa_head is not None and "kappa_head" not in self._loaded:
            runner.logger.info(f"κ starts at {preparation.start_kappa(model, dataset):.1f}.")
        recognizer.tempering = dict(scale=1.0, power=1.0)  # Training outdates a fitted one.

    def _prepare_classifier(self, runner: Runner, model: FaceRecognizer, dataset: Any) -> None:
        head: Any = model.head
        owner, source = model, runner._load_from
        if not head.frozen:
            if isinstance(head, PartialFCHead) and not hasattr(runner.optim_wrapper, "attach"):
                raise InputError(
                    "A PartialFCHead is updated only under FaceRunner, with an OptimWrapper or "
                    "an AmpOptimWrapper. Train with tools/train.py and one of those."
                )
        elif "head" not in self._loaded:
            if not head.centers_from:
                raise InputError(
                    "The classifier is frozen, and no checkpoint brought one. Set load_from or "
                    "model.head.centers_from to a checkpoint with a classifier, or use "
                    "'mmhyperface fit-kappa', which needs none."
                )
            space, source = model.inherited_space, head.centers_from
            owner = preparation.share_centers(model, source, dataset)
            bound = model is not preparation.unwrap(runner.model) or not model.trains_mu
            if bound and space != owner.space_id:
                raise InputError(
                    f"{source} lives in another space than this model. Set centers_from to the "
                    "checkpoint whose classifier it was trained against."
                )
        preparation.check_labels(dataset, head.num_classes)
        if head.frozen and not runner.iter:
            preparation.check_landing(
                preparation.own_center_rank(owner, dataset.clean().probe(preparation.PROBE_IMAGES)),
                self.min_center_rank,
                f"their centres in {source}",
                "If that model is only weak, lower default_hooks.recognizer.min_center_rank.",
            )

    def before_val_epoch(self, runner: Runner) -> None:
        """Validate with the BatchNorm statistics that get saved, which are the first process's."""
        for buffer in runner.model.buffers():
            broadcast(buffer)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        check_record(checkpoint, "the checkpoint")
        model = preparation.unwrap(runner.model)
        recognizer = preparation.recognizer_of(model)
        if runner._resume and "message_hub" not in checkpoint:
            raise InputError(
                "the checkpoint holds a finished model and no training state. Start from it "
                "with load_from, without --resume."
            )
        self._loaded = preparation.fit_weights(recognizer, checkpoint, exact=runner._resume)
        recognizer.tempering = dict(checkpoint[RECORD]["tempering"])
        if model is recognizer:
            recognizer.inherited_space = checkpoint[RECORD]["space_id"]
        else:
            student = {_STUDENT + key: value for key, value in checkpoint["state_dict"].items()}
            own = checkpoint.get(_METHOD_STATE, {}) if runner._resume else {}
            checkpoint["state_dict"] = {**model.state_dict(), **own, **student}
        # Runner.resume would execute this key as Python.
        checkpoint.get("meta", {}).pop("config", None)
        scalars = checkpoint.get("message_hub", {}).get("log_scalars", {})
        for key, history in scalars.items():
            scalars[key] = HistoryBuffer(*(column.tolist() for column in history))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["state_dict"]
        if student := {k[len(_STUDENT) :]: v for k, v in state.items() if k.startswith(_STUDENT)}:
            checkpoint["state_dict"] = student
            if own := {k: v for k, v in state.items() if not k.startswith(_STUDENT)}:
                checkpoint[_METHOD_STATE] = own
        checkpoint[RECORD] = describe(preparation.recognizer_of(runner.model))
        scalars = checkpoint["message_hub"]["log_scalars"]
        for key, history in scalars.items():
            scalars[key] = [torch.from_numpy(column) for column in history.data]
        checkpoint.update(plain({k: v for k, v in checkpoint.items() if k != "state_dict"}))
