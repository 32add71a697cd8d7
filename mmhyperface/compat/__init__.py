"""Fixes for MMEngine and mmpretrain on current torch.

Importing the registry applies those in ``fix_upstream``, which act only on what would fail.
"""

import importlib.metadata
import importlib.util
import logging

import numpy as np

from mmhyperface.compat.checkpoints import open_checkpoints_with_history
from mmhyperface.compat.configs import allow_config_inheritance
from mmhyperface.compat.distributed import distribute_on_cpus


def skip_broken_multimodal_models() -> None:
    """With transformers 5 and pycocotools both installed, ``mmpretrain.models`` cannot load."""
    try:
        major = int(importlib.metadata.version("transformers").partition(".")[0])
    except importlib.metadata.PackageNotFoundError:
        return
    if major >= 5 and importlib.util.find_spec("pycocotools"):
        from mmpretrain.utils import dependency

        dependency.WITH_MULTIMODAL = False


def mend_retrieval_metrics() -> None:
    """mmpretrain's retrieval metrics call ``numpy.in1d``, which NumPy 2.4 dropped."""
    vars(np).setdefault("in1d", lambda items, among: np.isin(np.ravel(items), among))


def is_about_the_run(record: logging.LogRecord) -> bool:
    """Filter out MMEngine's warnings of its own deprecated classes, and of each frozen weight."""
    noise = '"FileClient" will be', '"HardDiskBackend" is the', "since its requires_grad=False"
    return not any(words in str(record.msg) for words in noise)


def fix_upstream() -> None:
    allow_config_inheritance()
    open_checkpoints_with_history()
    distribute_on_cpus()
    skip_broken_multimodal_models()
