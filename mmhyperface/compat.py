"""Fixes for MMEngine and mmpretrain on current torch. Each acts only where it is needed.

The two applied on import change nothing that worked before. The rest touch only our own
models and runs.
"""

import importlib.metadata
import importlib.util
import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import mmengine.config.config
import torch
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from torch import nn

from mmhyperface.errors import InputError

PACKAGE_DIR = Path(__file__).parent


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


def fastest_safe_layout(network: nn.Module) -> torch.memory_format:
    """Channels-last, unless oneDNN would corrupt memory with it.

    It does so in the backward pass of a strided 1×1 convolution that has fewer input channels
    than a vector register has lanes.
    """
    for layer in network.modules():
        strided = isinstance(layer, nn.Conv2d) and max(layer.stride) > 1
        if strided and layer.kernel_size == (1, 1) and layer.in_channels < 16:
            return torch.contiguous_format
    return torch.channels_last


def on_cpu() -> bool:
    return get_device() == "cpu"


def start_cpu_group(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Join the processes over gloo. MMEngine's own launchers all select a CUDA device."""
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


def _launcher_variable(name: str, script: str) -> str:
    if name not in os.environ:
        raise InputError(
            f"A launcher was asked for, but {name} is not set. Start the job with "
            f"tools/{script}_train.sh or tools/{script}_test.sh, or leave out --launcher."
        )
    return os.environ[name]


class CpuDistributedDataParallel(MMDistributedDataParallel):
    """DDP without the ``device_ids`` that the Runner always passes and the CPU rejects."""

    def __init__(self, module: nn.Module, device_ids: Any = None, **options: Any) -> None:
        super().__init__(module, **{"broadcast_buffers": False, **options})


class CpuAmpOptimWrapper(OptimWrapper):
    """``AmpOptimWrapper`` for the CPU: always bfloat16, which needs no loss scaling."""

    def __init__(self, loss_scale: Any = None, dtype: Any = None, **options: Any) -> None:
        super().__init__(**options)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", dtype=torch.bfloat16):
            yield
