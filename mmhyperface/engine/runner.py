"""MMEngine's Runner, made to work on CPUs and to keep its files safe."""

import copy
from pathlib import Path
from typing import Any

from mmengine.dist import is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from torch import nn

from mmhyperface import compat
from mmhyperface.engine.preparation import unwrap
from mmhyperface.engine.progress import quieten
from mmhyperface.engine.recognizer_hook import RecognizerHook
from mmhyperface.errors import InputError
from mmhyperface.formats.checkpoints import read_checkpoint
from mmhyperface.formats.files import atomic_path
from mmhyperface.registry import DATASETS, MODEL_WRAPPERS, OPTIM_WRAPPERS, RUNNERS

MODEL_WRAPPERS.register_module(module=compat.CpuDistributedDataParallel)
OPTIM_WRAPPERS.register_module(module=compat.CpuAmpOptimWrapper)


@RUNNERS.register_module()
class FaceRunner(Runner):
    """A Runner that also distributes and mixes precision on CPUs, and saves atomically.

    It counts the people for a head whose ``num_classes`` is ``None``, and it always has a
    ``RecognizerHook``. With ``quiet = True`` in the config, only warnings reach the console.
    """

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.distributed and compat.on_cpu() and not is_distributed():
            compat.start_cpu_group(self.launcher, env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(compat.is_about_the_run)
        if self.cfg.get("quiet"):
            quieten(logger)
        return logger

    def build_model(self, model: Any) -> nn.Module:
        if isinstance(model, dict):
            model = copy.deepcopy(model)
            head = model.get("student", model).get("head")
            if head and head.get("num_classes") is None and self._train_dataloader:
                faces = DATASETS.build(self._train_dataloader["dataset"]).faces
                faces.require_labels()
                head["num_classes"] = faces.num_classes
        return super().build_model(model)

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if self._train_dataloader is None:
            # Testing exchanges no gradients, and DDP refuses a model that has none.
            return model.to(compat.get_device())
        if self.distributed and compat.on_cpu():
            if self.cfg.pop("sync_bn", None):
                self.logger.warning("SyncBN needs GPUs; each process keeps its own statistics.")
            model_wrapper_cfg = model_wrapper_cfg or dict(
                type="mmhyperface.CpuDistributedDataParallel",
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
        return super().wrap_model(model_wrapper_cfg, model)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        amp = isinstance(optim_wrapper, dict) and optim_wrapper.get("type") == "AmpOptimWrapper"
        if amp and compat.on_cpu():
            optim_wrapper = dict(optim_wrapper, type="mmhyperface.CpuAmpOptimWrapper")
        return super().build_optim_wrapper(optim_wrapper)

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        super().register_hooks(default_hooks, custom_hooks)
        if not any(isinstance(hook, RecognizerHook) for hook in self.hooks):
            self.register_hook(RecognizerHook())

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Load a checkpoint that ``RecognizerHook`` has fitted to the model, strictly."""
        checkpoint = read_checkpoint(filename)
        try:
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        except InputError as error:
            raise InputError(f"{filename}: {error}") from None
        unwrap(self.model).load_state_dict(checkpoint["state_dict"])
        self._has_loaded = True
        self.logger.info(f"Load checkpoint from {filename}")
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if "://" in out_dir:  # Object stores show a file only when it is whole.
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with atomic_path(Path(out_dir) / filename) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
