"""Mixed precision on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import nn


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
