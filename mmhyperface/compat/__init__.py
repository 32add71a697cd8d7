"""Fixes for MMEngine and mmpretrain on current torch.

Importing the registry applies those in ``fix_upstream``, which act only on what would fail.
"""

import importlib.metadata
import importlib.util

import mmengine.runner.runner
import numpy as np
from mmengine.runner.checkpoint import CheckpointLoader, load_from_local

from mmhyperface.compat.checkpoints import load_from_disk
from mmhyperface.compat.configs import allow_config_inheritance
from mmhyperface.compat.devices import on_cpu
from mmhyperface.compat.distributed import CpuDistributedDataParallel, start_group


def skip_broken_multimodal_models() -> None:
    """With transformers 5 and pycocotools both installed, ``mmpretrain.models`` cannot load."""
    try:
        major = int(importlib.metadata.version("transformers").partition(".")[0])
    except importlib.metadata.PackageNotFoundError:
        return
    if major >= 5 and all(map(importlib.util.find_spec, ("pycocotools", "mmcv"))):
        from mmpretrain.utils import dependency

        dependency.WITH_MULTIMODAL = False


def mend_retrieval_metrics() -> None:
    """mmpretrain's retrieval metrics call ``numpy.in1d``, which NumPy 2.4 dropped."""
    vars(np).setdefault("in1d", lambda items, among: np.isin(np.ravel(items), among))


def fix_upstream() -> None:
    allow_config_inheritance()
    if CheckpointLoader._schemes[""] is load_from_local:
        CheckpointLoader.register_scheme("", load_from_disk, force=True)
    if on_cpu():  # The Runner's own ways to start and to wrap can only fail without a GPU.
        vars(mmengine.runner.runner).update(
            init_dist=start_group, MMDistributedDataParallel=CpuDistributedDataParallel
        )
    skip_broken_multimodal_models()
