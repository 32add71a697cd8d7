"""From RGB pixels to the input of one particular network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mmhyperface.errors import InputError
from mmhyperface.io.images import CROP_SIZE


def _size(name: str, value: int | Sequence[int]) -> tuple[int, int]:
    sides = (value, value) if isinstance(value, int) else tuple(value)
    if len(sides) != 2 or min(sides) < 1:
        raise InputError(f"preprocess.{name} must be a side or (height, width), not {value}.")
    return sides[0], sides[1]


def _channels(name: str, value: float | Sequence[float]) -> list[float]:
    values = [value] * 3 if isinstance(value, int | float) else list(value)
    if len(values) != 3:
        raise InputError(f"preprocess.{name} must be one number or three, not {value}.")
    return [float(item) for item in values]


def _resizing(before: int, after: int) -> Tensor:
    """Antialiased bilinear resizing along one axis, as a ``(before, after)`` matrix."""
    scale = before / after
    distance = np.arange(before)[:, None] + 0.5 - scale * (np.arange(after) + 0.5)
    weights = (1 - np.abs(distance) / max(1, scale)).clip(min=0)
    return torch.tensor(weights / weights.sum(axis=0), dtype=torch.float32)


def resized(x: Tensor, size: tuple[int, int], antialias: bool = True) -> Tensor:
    exporting = torch.__version__ >= "2.7" and torch.compiler.is_exporting()
    if antialias and exporting:  # ONNX's Resize does not antialias as torch does.
        return _resizing(int(x.shape[2]), size[0]).T @ x @ _resizing(int(x.shape[3]), size[1])
    return functional.interpolate(x, size, mode="bilinear", antialias=antialias)


def middle(images: Tensor, part: Sequence[int], whole: Sequence[int] = (CROP_SIZE,) * 2) -> Tensor:
    """Cut out the middle of the images, keeping the share ``part / whole`` of each side."""
    for axis, kept, of in zip((2, 3), part, whole, strict=True):
        side = int(images.shape[axis])
        length = round(side * kept / of)
        images = images.narrow(axis, (side - length) // 2, length)
    return images


class Preprocess(nn.Module):
    """Crop, resize and normalise on the device. Each member of an ensemble has its own.

    Args:
        crop: The central part to keep, as a side or ``(height, width)``.
        size: What to resize that to; by default it is not resized.
        channel_order: What the network takes: ``"rgb"`` or ``"bgr"``.
        mean: Subtracted from pixels of 0 to 255, in the network's channel order.
        std: What they are then divided by.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        crop: int | Sequence[int] = CROP_SIZE,
        size: int | Sequence[int] | None = None,
        channel_order: str = "rgb",
        mean: float | Sequence[float] = 127.5,
        std: float | Sequence[float] = 127.5,
    ) -> None:
        super().__init__()
        self.crop = _size("crop", crop)
        self.size = self.crop if size is None else _size("size", size)
        self.channel_order = channel_order
        self.layout = torch.contiguous_format
        means, stds = _channels("mean", mean), _channels("std", std)
        if max(self.crop) > CROP_SIZE or min(stds) <= 0 or channel_order not in ("rgb", "bgr"):
            raise InputError(
                f"preprocess needs a crop of at most {CROP_SIZE}, a positive std and the "
                f"channel_order 'rgb' or 'bgr', not {crop}, {std} and {channel_order!r}."
            )
        self.settings: dict[str, Any] = dict(
            crop=self.crop, size=self.size, channel_order=channel_order, mean=means, std=stds
        )
        self.register_buffer("mean", torch.tensor(means).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(stds).view(3, 1, 1), persistent=False)

    def _framed(self, images: Tensor, piped: bool) -> Tensor:
        # A pipeline's image of another size is taken for the whole crop, resized.
        x = middle(images, self.crop).to(self.mean.dtype, memory_format=torch.channels_last)
        height, width = int(x.shape[2]), int(x.shape[3])
        if height % self.size[0] or width % self.size[1]:
            return resized(x, self.size)
        if self.size != (height, width):
            return functional.avg_pool2d(x, (height // self.size[0], width // self.size[1]))
        return x

    def forward(self, images: Tensor, piped: bool = False) -> Tensor:
        """``piped`` images come from one of mmpretrain's pipelines, at any size."""
        if not piped and images.shape[1:] != (3, CROP_SIZE, CROP_SIZE):
            raise InputError(
                f"A model takes aligned crops as (b, 3, {CROP_SIZE}, {CROP_SIZE}), not "
                f"{tuple(images.shape)}. For a smaller network, set the model's preprocess.size."
            )
        x = self._framed(images, piped)
        if self.channel_order == "bgr":
            x = x.flip(1)
        return ((x - self.mean) / self.std).contiguous(memory_format=self.layout)
