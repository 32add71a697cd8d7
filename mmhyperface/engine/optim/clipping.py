"""Which gradients a wrapper clips."""

from collections.abc import Iterable
from typing import Any

from torch import nn


def steer_clipping(wrapper: Any, spared: nn.Module | None) -> None:
    """Leave a classifier out of the clipping."""
    if (clip := getattr(wrapper, "clip_func", None)) is None:
        return
    left_out = set() if spared is None else set(map(id, spared.parameters()))

    def clip_the_rest(parameters: Iterable[nn.Parameter], **options: Any) -> Any:
        return clip([p for p in parameters if id(p) not in left_out], **options)

    wrapper.clip_func, wrapper.clips_rows = clip_the_rest, spared is None
