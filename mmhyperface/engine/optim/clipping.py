"""Which gradients a wrapper clips, and how it logs their norm."""

from collections.abc import Iterable
from typing import Any

from torch import nn


def steer_clipping(wrapper: Any, spared: nn.Module | None) -> None:
    """Leave a classifier out of the clipping, and the norm on the device until it is logged."""
    if (clip := getattr(wrapper, "clip_func", None)) is None:
        return
    left_out = set() if spared is None else set(map(id, spared.parameters()))
    hub, key = wrapper.message_hub, f"train/{wrapper.grad_name}"

    def clip_and_log(parameters: Iterable[nn.Parameter], **options: Any) -> None:
        if (norm := clip([p for p in parameters if id(p) not in left_out], **options)) is not None:
            hub.update_scalar(key, norm)

    wrapper.clip_func, wrapper.clips_rows = clip_and_log, spared is None
