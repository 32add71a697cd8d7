"""MMEngine's Runner, with our defaults, and with checkpoints that appear whole."""

import copy
import logging
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.device import get_device
from mmengine.dist import is_main_process
from mmengine.logging import MMLogger
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.runner import Runner, load_state_dict
from torch import nn

from mmhyperface.compat.amp import AnyAmpOptimWrapper, GpuAmpOptimWrapper
from mmhyperface.compat.distributed import meet, sole_run
from mmhyperface.datasets.access import count_people
from mmhyperface.datasets.dataset import collate_faces
from mmhyperface.engine.hooks.recognizer import RecognizerHook
from mmhyperface.engine.jobs import checkpoints_in
from mmhyperface.engine.sharding import sharded, sharded_head
from mmhyperface.engine.validation import with_bins
from mmhyperface.io.checkpoints import read_tensors
from mmhyperface.io.files import atomic_path
from mmhyperface.io.hub import on_hub
from mmhyperface.models.base import FaceModel, unwrap
from mmhyperface.registry import DATASETS, OPTIM_WRAPPERS, RUNNERS

OPTIM_WRAPPERS.register_module(module=GpuAmpOptimWrapper)
_KNOWN_WRAPPERS = OptimWrapper, AnyAmpOptimWrapper, GpuAmpOptimWrapper


def _is_about_the_run(record: logging.LogRecord) -> bool:
    """Filter out MMEngine's warnings of its own deprecated classes, and of finished weights."""
    noise = ['"FileClient" will be', '"HardDiskBackend" is the', "since its requires_grad=False"]
    noise.append("init_weights of FaceRecognizer has been called")
    return not any(words in str(record.msg) for words in noise)


def _is_no_dump(record: logging.LogRecord) -> bool:
    """Filter out MMEngine's lists of the environment, config, hooks and rates."""
    listed = str(record.msg).startswith(("Hooks will be executed", "paramwise_options"))
    return not listed and record.funcName != "_log_env"


@RUNNERS.register_module()
class FaceRunner(Runner):
    """The Runner of all shipped configs. MMEngine's own trains every method too.

    This one fills in what a config for that must spell out: ``RecognizerHook``, ``FaceTrainLoop``,
    the optimiser wrapper for Partial FC or for a CPU, and a ``num_classes`` that is ``None``. It
    also writes checkpoints whole or not at all, and maps them rather than loading them onto each
    GPU. With ``quiet = True`` in the config, only warnings reach the console. With
    ``validate_on_bins = True``, it scores the ``.bin`` files beside the pack, and keeps the best.
    """

    _has_saved = False

    @classmethod
    def from_cfg(cls, cfg: Any) -> Runner:
        cfg, notes = with_bins(cfg)
        runner = super().from_cfg(cfg)
        for note in notes if is_main_process() else ():
            runner.logger.warning(note)
        return runner

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(_is_about_the_run)
        for console in (own for own in logger.handlers if not isinstance(own, logging.FileHandler)):
            console.addFilter(_is_no_dump)
            if self.cfg.get("quiet"):
                console.setLevel(max(console.level, logging.WARNING))
        logger.info(f"The config, the environment and the hooks are listed in {self.log_dir}.")
        return logger

    def build_model(self, model: Any) -> nn.Module:
        if isinstance(model, dict):
            model = copy.deepcopy(model)
            head = model.get("student", model).get("head")
            if head and head.get("num_classes", 0) is None and self._train_dataloader:
                dataset = DATASETS.build(self._train_dataloader["dataset"])
                head["num_classes"] = count_people(dataset, exactly=True)
        return super().build_model(model)

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if self._train_dataloader is None:  # DDP refuses a model that has no gradients.
            return model.to(get_device())
        meet()  # Counting a large set's people takes each machine its own time.
        return super().wrap_model(model_wrapper_cfg, model)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Stack batches in the workers by default, which is twice as fast as MMEngine's way."""
        if isinstance(dataloader, dict):
            dataloader = {"collate_fn": collate_faces, **dataloader}
        return Runner.build_dataloader(dataloader, *args, **kwargs)

    def build_train_loop(self, loop: Any) -> Any:
        settings = dict(loop) if isinstance(loop, dict) else {}
        if settings.pop("by_epoch", False) or settings.get("type") == "EpochBasedTrainLoop":
            loop = dict(settings, type="mmhyperface.FaceTrainLoop")
        return super().build_train_loop(loop)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict) and "optimizer" in optim_wrapper:
            kind: Any = optim_wrapper.get("type", OptimWrapper)
            kind = (OPTIM_WRAPPERS.get(kind) or kind) if isinstance(kind, str) else kind
            kind = AnyAmpOptimWrapper if kind is AmpOptimWrapper else kind
            head = sharded_head(self.model)
            if head is not None and not head.frozen and kind in _KNOWN_WRAPPERS:
                kind = sharded(kind)
            optim_wrapper = dict(optim_wrapper, type=kind)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: Any = None) -> None:
        """MMEngine leaves out the base rate of a ``paramwise_cfg``, which sharded rows follow."""
        super().scale_lr(optim_wrapper, auto_scale_lr)
        base = getattr(optim_wrapper, "base_param_settings", None)
        if base and auto_scale_lr and auto_scale_lr.get("enable"):
            images = self.world_size * self.train_dataloader.batch_size
            base["lr"] *= images / auto_scale_lr["base_batch_size"]

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        super().register_hooks(default_hooks, custom_hooks)
        RecognizerHook.install(self)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        remote = "://" in str(filename) and not on_hub(filename)
        if remote or not isinstance(model := unwrap(self.model), FaceModel):
            return super().load_checkpoint(filename, *args, **kwargs)
        self._load_from, checkpoint = filename, read_tensors(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_state_dict(model, checkpoint["state_dict"])
        self._has_loaded = True
        self.logger.info(f"Load checkpoint from {filename}")
        return checkpoint

    def resume(self, *args: Any, **kwargs: Any) -> None:
        self._resume = True  # Hooks go by this, which the Runner sets only from its config.
        super().resume(*args, **kwargs)

    def train(self) -> Any:
        with sole_run(Path(self.work_dir, "checkpoints")):
            return super().train()

    def _set_aside(self, folder: Path) -> None:
        """Keep an earlier run's checkpoints from this one's."""
        if found := checkpoints_in(folder, "epoch", "iter", "best"):
            kept = next(own for n in count(1) if not (own := folder / f"earlier_{n}").exists())
            kept.mkdir()
            for path in found:
                path.rename(kept / path.name)
            self.logger.warning(f"An earlier run's checkpoints were moved to {kept}.")

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Save from the first process. All must call this, to send it their shards."""
        self.call_hook("prepare_saving")
        # An object store shows only whole files.
        if "://" in str(out_dir) or not is_main_process():
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        if not (self._resume or self._has_saved):
            self._set_aside(Path(out_dir))
        self._has_saved = True
        with atomic_path(Path(out_dir, filename)) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
