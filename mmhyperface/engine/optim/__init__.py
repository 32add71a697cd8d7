"""Optimiser wrappers, and which of them a run needs."""

from typing import Any

from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import nn

from mmhyperface.compat.amp import CpuAmpOptimWrapper, GpuAmpOptimWrapper
from mmhyperface.compat.devices import on_cpu
from mmhyperface.engine.optim import sharding
from mmhyperface.registry import OPTIM_WRAPPERS

OPTIM_WRAPPERS.register_module(module=CpuAmpOptimWrapper)
OPTIM_WRAPPERS.register_module(module=GpuAmpOptimWrapper)

_SHARDED = {
    OptimWrapper: sharding.ShardedOptimWrapper,
    AmpOptimWrapper: sharding.ShardedAmpOptimWrapper,
    CpuAmpOptimWrapper: sharding.ShardedCpuAmpOptimWrapper,
    GpuAmpOptimWrapper: sharding.ShardedGpuAmpOptimWrapper,
}


def wrapper_for(kind: Any, model: nn.Module) -> Any:
    """Return the class that does the work of ``kind`` on this device and for this model."""
    found = OPTIM_WRAPPERS.get(kind) if isinstance(kind, str) else kind
    if found is AmpOptimWrapper and on_cpu():
        found = CpuAmpOptimWrapper
    head = sharding.sharded_head(model)
    return (found if head is None or head.frozen else _SHARDED.get(found, found)) or kind
