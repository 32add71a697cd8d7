"""Fixes for MMEngine and mmpretrain on current torch. Each acts only where it is needed.

The two applied on import change nothing that worked before. ``keep_freed_memory`` holds for the
whole process. The rest touch only our own models and runs.
"""

import ctypes
import importlib.metadata
import importlib.util
import logging
import os
import platform
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import reduce
from typing import Any

import mmengine.config.config
import mmengine.runner.runner
import torch
from mmengine.config import Config
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.device import get_device
from mmengine.dist import init_dist
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import nn

from mmhyperface.errors import InputError
from mmhyperface.io.shipped import PACKAGE_DIR

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def allow_config_inheritance() -> None:
    """Make ``_base_ = "mmhyperface::…"`` work, also from an editable install.

    MMEngine keeps an allow-list of packages, and looks for them only in site-packages.
    """
    if "mmhyperface" in MODULE2PACKAGE:
        return
    MODULE2PACKAGE["mmhyperface"] = "mmhyperface"
    module: Any = mmengine.config.config
    is_installed, installed_path = module.is_installed, module.get_installed_path
    module.is_installed = lambda name: name == "mmhyperface" or is_installed(name)
    module.get_installed_path = lambda name: (
        str(PACKAGE_DIR) if name == "mmhyperface" else installed_path(name)
    )


def skip_broken_multimodal_models() -> None:
    """With transformers 5 and pycocotools both installed, ``mmpretrain.models`` cannot load."""
    try:
        major = int(importlib.metadata.version("transformers").partition(".")[0])
    except importlib.metadata.PackageNotFoundError:
        return
    if major >= 5 and importlib.util.find_spec("pycocotools"):
        from mmpretrain.utils import dependency

        dependency.WITH_MULTIMODAL = False


def is_about_the_run(record: logging.LogRecord) -> bool:
    """Filter out MMEngine's warnings that its own checkpoint hook uses its deprecated classes."""
    return not str(record.msg).startswith(('"FileClient" will be', '"HardDiskBackend" is the'))


class _FormattedOnce(Config):
    @property
    def pretty_text(self) -> str:
        kept, settings = self.__dict__, repr(self.to_dict())  # An attribute would become a setting.
        if kept.get("_formatted_from") != settings:
            kept.update(_formatted=super().pretty_text, _formatted_from=settings)
        return kept["_formatted"]


def formatted_once(cfg: Config) -> Config:
    """Return a config that keeps its text until its settings change.

    A Runner asks for the text four times at its start and again for each checkpoint, and yapf
    takes up to a second each time.
    """
    if type(cfg) is not Config:
        return cfg
    (kept := _FormattedOnce()).__setstate__(cfg.__getstate__())
    return kept


def fastest_safe_layout(network: nn.Module) -> torch.memory_format:
    """Channels-last, unless oneDNN would corrupt memory with it.

    It does so in the backward pass of a strided 1×1 convolution that has fewer input channels
    than a vector register has lanes.
    """
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d):
            continue
        if max(layer.stride) > 1 and layer.kernel_size == (1, 1) and layer.in_channels < 16:
            return torch.contiguous_format
    return torch.channels_last


def keep_freed_memory(device: str = "cpu") -> None:
    """Have glibc reuse what large tensors free, unless the user has tuned it.

    By default it hands that memory back, and a network on a CPU then spends up to half of its
    time faulting the pages in again.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if device == "cpu" and not tuned and platform.libc_ver()[0] == "glibc":
        for setting, size in ((_M_MMAP_THRESHOLD, 1 << 25), (_M_TRIM_THRESHOLD, 1 << 29)):
            ctypes.CDLL(None).mallopt(setting, size)


def on_cpu() -> bool:
    return get_device() == "cpu"


def start_group(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Join the processes, over gloo if need be: MMEngine's launchers all select a CUDA device."""
    if not on_cpu():
        return init_dist(launcher, **dist_cfg)
    if launcher == "slurm":
        for ours, theirs in (
            ("RANK", "PROCID"),
            ("LOCAL_RANK", "LOCALID"),
            ("WORLD_SIZE", "NTASKS"),
        ):
            os.environ[ours] = _launcher_variable(f"SLURM_{theirs}", "slurm")
        os.environ["MASTER_PORT"] = str(dist_cfg.get("port") or os.getenv("MASTER_PORT", "29500"))
        if "MASTER_ADDR" not in os.environ:
            command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
            os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    else:
        _launcher_variable("RANK", "dist")
    timeout = timedelta(seconds=dist_cfg["timeout"]) if "timeout" in dist_cfg else None
    torch.distributed.init_process_group("gloo", timeout=timeout)


def leave_group() -> None:
    """Wait for the other processes, and close the group.

    A gloo thread that drops the last barrier may need the GIL to free earlier tensors, while
    torch 2.6 holds the GIL to join that thread. So the barrier is kept until the thread has ended.
    """
    last: Any = torch.distributed.barrier(async_op=True)
    last.wait()
    torch.distributed.destroy_process_group()


def _launcher_variable(name: str, script: str) -> str:
    if name not in os.environ:
        raise InputError(
            f"A launcher was asked for, but {name} is not set. Start the job with "
            f"tools/{script}_train.sh or tools/{script}_test.sh, or leave out --launcher."
        )
    return os.environ[name]


def _mean_in_rank_order(
    _: Any, bucket: torch.distributed.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    parts = [torch.empty_like(bucket.buffer()) for _ in range(torch.distributed.get_world_size())]
    torch.distributed.all_gather(parts, bucket.buffer())
    done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    done.set_result(reduce(torch.add, parts) / len(parts))
    return done


class CpuDistributedDataParallel(MMDistributedDataParallel):
    """DDP without the ``device_ids`` that the Runner always passes and the CPU rejects."""

    def __init__(self, module: nn.Module, device_ids: Any = None, **options: Any) -> None:
        super().__init__(module, **{"broadcast_buffers": False, **options})
        # A ring adds three or more terms in an order that depends on the buckets, and DDP lays
        # those out anew after a run's first step. A resumed run would then round differently.
        if torch.distributed.get_world_size() > 2:
            self.register_comm_hook(None, _mean_in_rank_order)


class CpuAmpOptimWrapper(AmpOptimWrapper):
    """``AmpOptimWrapper`` for the CPU. By default it runs in bfloat16, with no loss scaling."""

    def __init__(self, loss_scale: Any = "dynamic", dtype: Any = None, **options: Any) -> None:
        OptimWrapper.__init__(self, **options)  # The parent's asserts that there is a GPU.
        self.cast_dtype = (
            getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.bfloat16
        )
        self._scale_update_param = loss_scale if isinstance(loss_scale, float) else None
        settings: Any = dict(init_scale=loss_scale) if self._scale_update_param else loss_scale
        if settings == "dynamic":
            settings = dict(enabled=self.cast_dtype == torch.float16)
        self.loss_scaler = torch.amp.GradScaler("cpu", **settings)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        cast = torch.autocast("cpu", self.cast_dtype, enabled=self.cast_dtype.itemsize == 2)
        with OptimWrapper.optim_context(self, model), cast:
            yield


@contextmanager
def saving_with(write: Callable[[str, dict[str, Any]], None]) -> Iterator[None]:
    """Have the Runner write checkpoints with ``write``.

    Its own writer overwrites the target in place, after making two copies of the file in memory.
    """
    module: Any = mmengine.runner.runner
    original = module.save_checkpoint
    module.save_checkpoint = lambda checkpoint, path, **_: write(path, checkpoint)
    try:
        yield
    finally:
        module.save_checkpoint = original
