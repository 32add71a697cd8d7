"""The hook that checks and prepares a run of a recogniser or a distiller."""

from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import broadcast, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner
from torch import nn

from mmhyperface.compat.checkpoints import revive
from mmhyperface.compat.devices import cuda_fault
from mmhyperface.compat.distributed import meet
from mmhyperface.compat.memory import keep_freed_memory
from mmhyperface.datasets.access import check_labels, probe, source_of
from mmhyperface.datasets.sources.joined import JoinedFaces
from mmhyperface.distillation import teaching
from mmhyperface.distillation.distiller import BEADistiller, Distiller
from mmhyperface.engine import sharding
from mmhyperface.engine.hooks.saving import SavingHook
from mmhyperface.engine.hooks.tempering import TemperingHook
from mmhyperface.engine.loading import fit_weights
from mmhyperface.engine.schedules import follow_config
from mmhyperface.errors import InputError, located
from mmhyperface.io.checkpoints import METHOD_STATE, RECORD, find_record, not_ours
from mmhyperface.io.files import write_json
from mmhyperface.kappa.centers import (
    PROBE_IMAGES,
    check_landing,
    own_center_rank,
    probe_centers,
    share_centers,
)
from mmhyperface.models.base import FaceModel, recognizer_of, unwrap
from mmhyperface.models.heads.partial_fc import PartialFCHead
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.models.storage import take_record
from mmhyperface.parts.stored import check_stored
from mmhyperface.registry import HOOKS

KEPT_VALUES = 10_000


def metric_details(evaluator: Any) -> dict[str, dict[str, Any]]:
    """Gather the whole results of our metrics, with their settings, FARs reached and intervals."""
    return {k: v for m in evaluator.metrics for k, v in getattr(m, "details", {}).items()}


def _write_details(runner: Runner, evaluator: Any, name: str) -> None:
    if is_main_process() and (details := metric_details(evaluator)):
        write_json(path := Path(runner.log_dir) / name, details)
        runner.logger.info(f"Settings, FARs reached and intervals are in {path}.")


def _start_kappa(model: Any, dataset: Any) -> float:
    """Start a new κ head at the teacher's typical κ, or at the likeliest one for the centres."""
    recognizer = recognizer_of(model)
    if isinstance(model, BEADistiller):
        batches = teaching.probed(model, dataset, PROBE_IMAGES)
        kappa = float(torch.cat([model.target(*batch)[1] for batch in batches]).median())
    else:
        mu, centers, _ = probe_centers(recognizer, probe(dataset, PROBE_IMAGES))
        kappa = likeliest_kappa(float((mu * centers).sum(dim=-1).mean()), recognizer.dim)
    recognizer.kappa_head.start_at(kappa)
    return kappa


def _clip_all_but(head: nn.Module, wrapper: Any) -> None:
    clip, spared = wrapper.clip_func, set(head.parameters())
    wrapper.clip_func = lambda weights, **how: clip([w for w in weights if w not in spared], **how)
    wrapper.clips_rows = False


def _is_ours(runner: Runner) -> bool:
    return isinstance(unwrap(runner.model), FaceModel)


@HOOKS.register_module()
class RecognizerHook(Hook):
    """Check a run before its first step, and make its checkpoints self-contained.

    A checkpoint gets the recogniser's own key names, the record that rebuilds it, and nothing
    that ``torch.load(weights_only=True)`` refuses. Any runner and any dataset will do.

    Args:
        min_center_rank: Before frozen centres are used, an image's own must be nearer than this
            share of the others. Chance gives 0.5; 0 turns the check off. For a
            ``StockRecognizer``, whose data is its own config's, a miss is only a warning.
        same_data: Refuse to resume on other images or labels than the checkpoint's.
    """

    priority = "HIGH"

    def __init__(self, min_center_rank: float = 0.75, same_data: bool = True) -> None:
        self.min_center_rank, self.same_data = min_center_rank, same_data
        self._digest: str | None = None
        self._loaded: set[str] = set()

    @staticmethod
    def install(runner: Runner) -> None:
        """Add what a run of one of our models lacks of this hook and the two that go with it."""
        for kind in (RecognizerHook, TemperingHook, SavingHook) if _is_ours(runner) else ():
            if not any(isinstance(hook, kind) for hook in runner.hooks):
                runner.register_hook(kind())

    def before_run(self, runner: Runner) -> None:
        self.install(runner)
        keep_freed_memory(get_device())
        if fault := cuda_fault():
            runner.logger.warning(fault)
        model = unwrap(runner.model)
        # Only the loops that this run uses have been built.
        for loop in (runner._val_loop, runner._test_loop):
            for metric in loop.evaluator.metrics if isinstance(loop, BaseLoop) else ():
                if getattr(dataset := loop.dataloader.dataset, "has_gaps", False):
                    raise InputError(
                        "A test set cannot skip images. Remove its skip_damaged; and in place of "
                        "a detector, run 'mmhyperface crop'."
                    )
                if hasattr(metric, "bind") and hasattr(dataset, "faces"):
                    metric.bind(dataset.faces)
                if getattr(metric, "needs_raw", False):
                    model.keep_raw = True
        if isinstance(model, Distiller) and isinstance(runner._train_loop, BaseLoop):
            teaching.join_teachers(runner, model)

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        """Bound the log's histories, as MMEngine copies one whole to add a value to it."""
        if not runner.log_processor.custom_cfg:  # A custom statistic may span the whole run.
            # Histories appear with their first value, and are replaced when a run resumes.
            for history in runner.message_hub.log_scalars.values():
                history.max_length = max(KEPT_VALUES, runner.log_processor.window_size)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        _write_details(runner, runner.val_evaluator, f"val_{runner.iter}.json")

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        _write_details(runner, runner.test_evaluator, "test.json")

    def before_train(self, runner: Runner) -> None:
        if not _is_ours(runner):
            return
        model = unwrap(runner.model)
        recognizer, dataset = recognizer_of(model), runner.train_dataloader.dataset
        if isinstance(getattr(dataset, "faces", None), JoinedFaces):
            raise InputError(
                "FaceSets' labels clash, so it is for testing. Train on a FaceDataset."
            )
        self._data(runner)
        meet()  # Some machines read the data more slowly than others.
        spared = None if runner.cfg.get("clip_classifier", True) else recognizer.head
        if spared is not None and hasattr(runner.optim_wrapper, "clip_func"):
            _clip_all_but(spared, runner.optim_wrapper)
        stored = recognizer.record()["model"]  # A model that cannot be saved should fail now.
        try:
            check_stored({**stored, "type": "FaceRecognizer", "head": None}, "Its model")
        except InputError as error:
            runner.logger.warning(f"Only a config will open this run's checkpoints. {error}")
        if not len(runner.train_dataloader):
            raise InputError(
                f"{source_of(dataset)} has {len(dataset)} images, less than one batch for each "
                "process. Lower train_dataloader.batch_size."
            )
        if not recognizer.trains_mu and not self._loaded:
            raise InputError(
                "κ is trained on a finished recogniser, and none was loaded. Set load_from to "
                "its checkpoint, or set model.joint=True to train μ too."
            )
        if model is recognizer:
            recognizer.require_head()
        if recognizer.num_classes:
            self._prepare_classifier(runner, recognizer, dataset)
        if isinstance(model, Distiller):
            teaching.prepare(model, runner.train_dataloader, resumed=bool(self._loaded))
        if hasattr(recognizer.kappa_head, "start_at") and "kappa_head" not in self._loaded:
            runner.logger.info(f"κ starts at {_start_kappa(model, dataset):.1f}.")
        recognizer.take_fit({})  # Training outdates it.

    def _prepare_classifier(self, runner: Runner, model: Recognizer, dataset: Any) -> None:
        owner, source, wrapper = model, runner._load_from, runner.optim_wrapper
        if not model.classifier_frozen:
            if isinstance(model.head, PartialFCHead) and not hasattr(wrapper, "attach"):
                raise InputError(
                    "This optimiser wrapper cannot update a PartialFCHead. Use FaceRunner, or the "
                    "type mmhyperface.ShardedOptimWrapper or mmhyperface.ShardedAmpOptimWrapper."
                )
        elif "classifier" not in self._loaded:
            if not (source := getattr(model.head, "centers_from", None)):
                raise InputError(
                    "The classifier is frozen, and no checkpoint brought one. Set load_from or "
                    "model.head.centers_from to a checkpoint with a classifier, or use "
                    "'mmhyperface fit-kappa', which needs none."
                )
            bound = model is not unwrap(runner.model) or not model.trains_mu
            owner = share_centers(model, source, dataset, bound)
        check_labels(dataset, model.num_classes)
        if not model.classifier_frozen or runner.iter:
            return
        rank = own_center_rank(owner, probe(dataset, PROBE_IMAGES, True))
        try:
            remedy = "If that model is only weak, lower default_hooks.recognizer.min_center_rank."
            check_landing(rank, self.min_center_rank, f"their centres in {source}", remedy)
        except InputError as error:
            if not isinstance(model, StockRecognizer):
                raise
            runner.logger.warning(str(error))

    def _data(self, runner: Runner) -> str | None:
        """Name the training faces by their content, as it was when first asked."""
        if self._digest is None and hasattr(dataset := runner.train_dataloader.dataset, "faces"):
            self._digest = dataset.faces.digest
        return self._digest

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["data"] = self._digest

    def before_train_epoch(self, runner: Runner) -> None:
        meet()  # The first process may still be saving.

    def before_val_epoch(self, runner: Runner) -> None:
        """Validate with the BatchNorm statistics that get saved, which are the first process's."""
        meet()
        for buffer in runner.model.buffers():
            broadcast(buffer)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if _is_ours(runner):
            with located(runner._load_from or "The checkpoint to resume"):
                self._load(runner, checkpoint)

    def _load(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        model = unwrap(runner.model)
        recognizer = recognizer_of(model)
        ours = find_record(checkpoint, "the checkpoint")
        if "state_dict" not in checkpoint:  # mmpretrain publishes some weights bare.
            if not isinstance(recognizer, StockRecognizer):
                raise not_ours("the checkpoint")
            checkpoint["state_dict"] = dict(checkpoint)
        if runner._resume and "message_hub" not in checkpoint:
            raise InputError(
                "the checkpoint holds a finished model and no training state. Start from it "
                "with load_from, without --resume."
            )
        before = checkpoint["meta"].get("data") if runner._resume and self.same_data else None
        if before and not (self._data(runner) or "").startswith(before):  # See FaceSet.digest.
            raise InputError(
                f"{source_of(runner.train_dataloader.dataset)} has other images or labels than it "
                "was trained on; was a folder renamed? Restore the data or, if its people keep "
                "their labels, go on with --cfg-options default_hooks.recognizer.same_data=False."
            )
        self._loaded = fit_weights(recognizer, checkpoint, exact=runner._resume)
        if model is not recognizer:
            student = {f"student.{key}": value for key, value in checkpoint["state_dict"].items()}
            own = checkpoint.get(METHOD_STATE, {}) if runner._resume else {}
            checkpoint["state_dict"] = {**model.state_dict(), **own, **student}
        elif ours:
            take_record(recognizer, checkpoint[RECORD])
        revive(checkpoint)
        if runner._resume and isinstance(recognizer.head, PartialFCHead):
            sharding.restore_row_state(recognizer.head, checkpoint.get(sharding.ROW_STATE, {}))
        if runner._resume:
            follow_config(runner, checkpoint)
