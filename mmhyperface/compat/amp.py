"""Mixed precision where there is no GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import nn

from mmhyperface.compat.devices import on_cpu


class CpuAmpOptimWrapper(AmpOptimWrapper):
    """``AmpOptimWrapper`` for the CPU. By default it runs in bfloat16, with no loss scaling."""

    def __init__(self, loss_scale: Any = "dynamic", dtype: Any = None, **options: Any) -> None:
        OptimWrapper.__init__(self, **options)  # The parent's asserts that there is a GPU.
        dtype = dtype or torch.bfloat16
        self.cast_dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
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


class GpuAmpOptimWrapper(CpuAmpOptimWrapper):
    """``AmpOptimWrapper`` on a GPU. On a CPU, where half precision is often slower, float32."""

    def __init__(self, loss_scale: Any = "dynamic", dtype: Any = None, **options: Any) -> None:
        if on_cpu():
            super().__init__("dynamic", torch.float32, **options)
        else:
            AmpOptimWrapper.__init__(self, loss_scale, dtype, **options)

    def optim_context(self, model: nn.Module) -> AbstractContextManager[None]:  # type: ignore[override]
        return (OptimWrapper if on_cpu() else AmpOptimWrapper).optim_context(self, model)

    def state_dict(self) -> dict[str, Any]:
        """A GPU's scaler would refuse the empty state of one that was turned off."""
        return (OptimWrapper if on_cpu() else AmpOptimWrapper).state_dict(self)
