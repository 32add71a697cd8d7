"""Mixed precision on a GPU or on a CPU, and from one to the other."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import nn

from mmhyperface.compat.devices import on_cpu


class AnyAmpOptimWrapper(AmpOptimWrapper):
    """``AmpOptimWrapper`` on any device: by default float16 on a GPU, and bfloat16 on a CPU.

    bfloat16 needs no loss scaling, and gets none. Nothing in it overflows, so the scale would
    double until the gradient of a sharded classifier did, which the scaler does not see.
    """

    def __init__(
        self, loss_scale: Any = "dynamic", dtype: Any = None, use_fsdp: bool = False, **kwargs: Any
    ) -> None:
        dtype = dtype or (torch.bfloat16 if on_cpu() else torch.float16)
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        if dtype == torch.bfloat16 or loss_scale == "dynamic":
            loss_scale = dict(enabled=dtype == torch.float16)
        if not on_cpu():
            super().__init__(loss_scale, dtype, use_fsdp, **kwargs)
            return
        OptimWrapper.__init__(self, **kwargs)  # The parent's asserts that there is a GPU.
        fixed = loss_scale if isinstance(loss_scale, float) else None
        self.cast_dtype, self._scale_update_param = dtype, fixed
        settings = dict(init_scale=fixed) if fixed else loss_scale
        self.loss_scaler = torch.amp.GradScaler("cpu", **settings)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        if not on_cpu():
            with super().optim_context(model):
                yield
            return
        cast = torch.autocast("cpu", self.cast_dtype, enabled=self.cast_dtype.itemsize == 2)
        with OptimWrapper.optim_context(self, model), cast:
            yield

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A scaler would refuse the empty state of one that was turned off."""
        super().load_state_dict({k: v for k, v in state_dict.items() if v or k != "loss_scaler"})


class GpuAmpOptimWrapper(AnyAmpOptimWrapper):
    """``AmpOptimWrapper`` on a GPU. On a CPU, where half precision is often slower, float32."""

    def __init__(self, loss_scale: Any = "dynamic", dtype: Any = None, **options: Any) -> None:
        super().__init__(*(("dynamic", "float32") if on_cpu() else (loss_scale, dtype)), **options)
