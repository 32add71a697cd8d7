"""MMEngine's Runner, with our defaults, and with checkpoints that appear whole."""

import copy
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.device import get_device
from mmengine.dist import is_main_process
from mmengine.logging import MMLogger
from mmengine.runner import Runner, load_state_dict
from torch import nn

from mmhyperface.compat import is_about_the_run
from mmhyperface.compat.distributed import CpuDistributedDataParallel, meet
from mmhyperface.datasets.access import count_people
from mmhyperface.datasets.dataset import collate_faces
from mmhyperface.engine.hooks.progress import keep_dumps_off_console, quieten
from mmhyperface.engine.hooks.recognizer import RecognizerHook
from mmhyperface.engine.optim import wrapper_for
from mmhyperface.engine.validation import with_bins
from mmhyperface.io.checkpoints import read_tensors
from mmhyperface.io.files import atomic_path
from mmhyperface.io.hub import on_hub
from mmhyperface.models.base import FaceModel, unwrap
from mmhyperface.registry import DATASETS, MODEL_WRAPPERS, RUNNERS

MODEL_WRAPPERS.register_module(module=CpuDistributedDataParallel)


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
        logger.addFilter(is_about_the_run)
        if self.cfg.get("quiet"):
            quieten(logger)
        keep_dumps_off_console(logger)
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
        if isinstance(loop, dict) and (
            loop.get("by_epoch") or loop.get("type") == "EpochBasedTrainLoop"
        ):
            settings = {key: value for key, value in loop.items() if key != "by_epoch"}
            loop = dict(settings, type="mmhyperface.FaceTrainLoop")
        return super().build_train_loop(loop)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict) and "optimizer" in optim_wrapper:
            kind = wrapper_for(optim_wrapper.get("type", "OptimWrapper"), self.model)
            optim_wrapper = dict(optim_wrapper, type=kind)
        return super().build_optim_wrapper(optim_wrapper)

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

    def _set_aside(self, folder: Path) -> None:
        """Keep an earlier run's checkpoints from this one's."""
        found = [
            path for kind in ("epoch", "iter", "best") for path in folder.glob(f"{kind}_*.pth")
        ]
        if found:
            kept = next(own for n in count(1) if not (own := folder / f"earlier_{n}").exists())
            kept.mkdir()
            for path in found:
                path.rename(kept / path.name)
            self.logger.warning(f"An earlier run's checkpoints were moved to {kept}.")

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Save from the first process. All must call this, to send it their shards."""
        self.call_hook("prepare_saving")
        if (
            "://" in str(out_dir) or not is_main_process()
        ):  # An object store shows only whole files.
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        if not (self._resume or self._has_saved):
            self._set_aside(Path(out_dir))
        self._has_saved = True
        with atomic_path(Path(out_dir, filename)) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
