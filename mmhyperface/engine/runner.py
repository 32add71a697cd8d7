"""MMEngine's Runner, made to work on CPUs and with shards, and to keep its files safe."""

import copy
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import all_gather_object, is_distributed
from mmengine.logging import MMLogger
from mmengine.runner import Runner, save_checkpoint
from torch import nn

from mmhyperface import compat
from mmhyperface.datasets.dataset import collate_faces
from mmhyperface.engine.hooks.progress import quieten
from mmhyperface.engine.hooks.recognizer import RecognizerHook
from mmhyperface.engine.loop import DIVERGED, FaceTrainLoop
from mmhyperface.engine.optim import sharding
from mmhyperface.engine.preparation import recognizer_of, unwrap
from mmhyperface.errors import InputError, located
from mmhyperface.io.checkpoints import read_checkpoint, write_checkpoint
from mmhyperface.models import PartialFCHead
from mmhyperface.models.base import FaceModel
from mmhyperface.registry import DATASETS, MODEL_WRAPPERS, OPTIM_WRAPPERS, RUNNERS

MODEL_WRAPPERS.register_module(module=compat.CpuDistributedDataParallel)
OPTIM_WRAPPERS.register_module(module=compat.CpuAmpOptimWrapper)


def _is_finite(tensor: torch.Tensor) -> bool:
    # NaN and infinity both reach the extremes, which take no memory to find.
    return not tensor.numel() or bool(torch.stack(tensor.aminmax()).isfinite().all())


@RUNNERS.register_module()
class FaceRunner(Runner):
    """The Runner of all shipped configs.

    Beyond MMEngine's, it distributes and mixes precision on CPUs, trains a ``PartialFCHead``,
    resumes in mid-epoch and on another number of processes, and saves only whole, finite
    checkpoints. It counts the people for a head whose ``num_classes`` is ``None``, and it always
    has a ``RecognizerHook``. With ``quiet = True`` in the config, only warnings reach the console.
    """

    @property
    def _sharded_head(self) -> PartialFCHead | None:
        head = getattr(recognizer_of(self.model), "head", None)
        return head if isinstance(head, PartialFCHead) else None

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        self.cfg: Config = compat.formatted_once(self.cfg)
        if self.distributed and compat.on_cpu() and not is_distributed():
            compat.start_group(self.launcher, env_cfg.get("dist_cfg", {}))
        compat.keep_freed_memory(compat.get_device())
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
            if self.cfg.get("sync_bn"):
                self.cfg.sync_bn = None
                self.logger.warning("SyncBN needs GPUs; each process keeps its own statistics.")
            model_wrapper_cfg = model_wrapper_cfg or dict(
                type="mmhyperface.CpuDistributedDataParallel",
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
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
        if not isinstance(optim_wrapper, dict):
            return super().build_optim_wrapper(optim_wrapper)
        head, kind = self._sharded_head, optim_wrapper.get("type", "OptimWrapper")
        kind = getattr(kind, "__name__", kind)
        if kind in ("OptimWrapper", "AmpOptimWrapper"):
            kind = "Cpu" * (kind == "AmpOptimWrapper" and compat.on_cpu()) + kind
            kind = "Sharded" * (head is not None and not head.frozen) + kind
            optim_wrapper = dict(optim_wrapper, type=OPTIM_WRAPPERS.get(kind))
        built = super().build_optim_wrapper(optim_wrapper)
        if head is not None and isinstance(built, sharding.ShardedOptimWrapper):
            built.attach(head)
        return built

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        super().register_hooks(default_hooks, custom_hooks)
        hooked = any(isinstance(hook, RecognizerHook) for hook in self.hooks)
        if isinstance(unwrap(self.model), FaceModel) and not hooked:
            self.register_hook(RecognizerHook())
        for hook in self.hooks:
            # CheckpointHook deletes the oldest first: with one kept, a failed save leaves none.
            if getattr(hook, "max_keep_ckpts", None) == 1:
                hook.max_keep_ckpts = 2

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Load a checkpoint that ``RecognizerHook`` has fitted to the model, strictly."""
        checkpoint = read_checkpoint(filename)
        with located(filename):
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        unwrap(self.model).load_state_dict(checkpoint["state_dict"])
        if self._resume and (head := self._sharded_head) is not None:
            sharding.restore_row_state(head, checkpoint.get(sharding.ROW_STATE, {}))
        self._saved_epoch_steps = checkpoint.get("meta", {}).get("steps_per_epoch")
        self._has_loaded = True
        self.logger.info(f"Load checkpoint from {filename}")
        return checkpoint

    def resume(self, *args: Any, **kwargs: Any) -> None:
        """Resume. If an epoch now has another number of steps, go on at the same share of it."""
        self._resume, loop = True, self.train_loop
        schedulers = self.param_schedulers if isinstance(self.param_schedulers, list) else []
        states = copy.deepcopy(
            [{k: v for k, v in s.state_dict().items() if not callable(v)} for s in schedulers]
        )
        groups = [dict(group) for group in getattr(self.optim_wrapper, "param_groups", ())]
        super().resume(*args, **kwargs)
        before, now = self._saved_epoch_steps, len(loop.dataloader)
        if not isinstance(loop, FaceTrainLoop) or before in (None, now):
            return
        done = (loop.iter - loop.epoch * before) * now // before
        loop._iter = loop.epoch * now + done - done % loop.accumulation
        for group, fresh in zip(self.optim_wrapper.param_groups, groups, strict=True):
            group.update(fresh)
        for scheduler, state in zip(schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        self.optim_wrapper._global_step = loop.iter
        for step in range(1, loop.iter + 1):
            ends_epoch = step % now == 0 and step // now <= loop.epoch
            for scheduler in schedulers:
                if ends_epoch or not scheduler.by_epoch:
                    scheduler.step()
        self.logger.warning(
            f"An epoch had {before} steps and now has {now}. The schedule was stretched to fit, "
            f"and goes on from step {loop.iter}; the learning rate was not scaled."
        )

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Save from the first process. All must call this, to send it their shards."""
        head = self._sharded_head
        tensors = [*self.model.state_dict().values(), *([] if head is None else [head.weight])]
        if not all(all_gather_object(all(map(_is_finite, tensors)))):
            raise InputError(f"The weights are not finite, so {filename} was not saved. {DIVERGED}")
        whole = head and sharding.gather_head(head, kwargs.get("save_optimizer", True))

        def write(path: str, checkpoint: dict[str, Any]) -> None:
            checkpoint["meta"]["steps_per_epoch"] = len(self.train_dataloader)
            if whole:
                checkpoint["state_dict"]["head.weight"], checkpoint[sharding.ROW_STATE] = whole
            if "://" in path:  # An object store shows a file only when it is whole.
                save_checkpoint(checkpoint, path, backend_args=kwargs.get("backend_args"))
            else:
                write_checkpoint(path, checkpoint)

        with compat.saving_with(write):
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
