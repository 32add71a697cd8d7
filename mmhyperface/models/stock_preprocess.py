"""What an mmpretrain config does to an image before its network sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.preprocess import Preprocess, middle, resized

_RESIZING = "Resize", "ResizeEdge", "RandomResizedCrop", "EfficientNetRandomCrop"
_LUMA = 0.299, 0.587, 0.114


class StockPreprocess(Preprocess):
    """Stands in for a config's test pipeline and its ``ClsDataPreprocessor``.

    Args:
        resize: The ``(height, width)`` that the pipeline resizes a crop to; by default ``size``.
        antialias: As Pillow does when it shrinks, and OpenCV does not.
        grey: The network takes one channel.
        pad_size_divisor: As ``ClsDataPreprocessor``'s, as is ``pad_value``.
        **settings: ``Preprocess``'s ``channel_order``, ``mean`` and ``std``; and ``size``, the
            middle that is kept after resizing.
    """

    def __init__(
        self,
        resize: Sequence[int] | None = None,
        antialias: bool = False,
        grey: bool = False,
        pad_size_divisor: int = 1,
        pad_value: float = 0,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.resize = (resize[0], resize[1]) if resize else self.size
        self.settings.update(
            resize=self.resize,
            antialias=antialias,
            grey=grey,
            pad_size_divisor=pad_size_divisor,
            pad_value=pad_value,
        )

    def _framed(self, images: Tensor, piped: bool) -> Tensor:
        x = images.to(self.mean.dtype)
        if piped:  # Training may use another size than testing. A teacher gets its own.
            return x if self.training or x.shape[2:] == self.size else resized(x, self.size)
        x = resized(middle(x, self.crop), self.resize, self.settings["antialias"])
        return middle(x, self.size, self.resize)

    def forward(self, images: Tensor, piped: bool = False) -> Tensor:
        x, divisor = super().forward(images, piped), self.settings["pad_size_divisor"]
        if self.settings["grey"]:
            x = (x * torch.tensor(_LUMA).to(x)[:, None, None]).sum(dim=1, keepdim=True)
        padding = 0, -int(x.shape[3]) % divisor, 0, -int(x.shape[2]) % divisor
        return functional.pad(x, padding, value=self.settings["pad_value"]) if any(padding) else x

    def stock_settings(self) -> dict[str, Any]:
        """The ``ClsDataPreprocessor`` that normalises and pads in the same way."""
        own, channels = self.settings, slice(1 if self.settings["grey"] else 3)
        found = {key: own[key] for key in ("pad_size_divisor", "pad_value")}
        found.update({key: own[key][channels] for key in ("mean", "std")})
        return dict(found, to_rgb=self.channel_order == "rgb")


def bare_name(part: Mapping[str, Any], default: str = "") -> str:
    kind = part.get("type", default)
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def normalisation(preprocessor: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a ``ClsDataPreprocessor``'s settings into a ``Preprocess``'s."""
    if (name := bare_name(preprocessor, "ClsDataPreprocessor")) != "ClsDataPreprocessor":
        raise InputError(f"The data_preprocessor is a {name}. Use a ClsDataPreprocessor.")
    found: dict[str, Any] = dict(channel_order="rgb" if preprocessor.get("to_rgb") else "bgr")
    for key, plain in dict(mean=[0.0], std=[1.0]).items():
        values = preprocessor.get(key) or plain
        found[key] = values[0] if len(values) == 1 else values
    return found


def _pipeline(base: Mapping[str, Any]) -> Sequence[Any]:
    for split in ("test", "val", "train"):
        dataset = (base.get(f"{split}_dataloader") or {}).get("dataset") or {}
        while "dataset" in dataset or "datasets" in dataset:  # Repeated, or joined.
            dataset = dataset.get("dataset") or dataset["datasets"][0]
        if dataset.get("pipeline"):
            return dataset["pipeline"]
    return ()


def _sides(size: Any) -> tuple[int, ...]:
    """mmcv gives the width first."""
    return (size, size) if isinstance(size, int) else (size[1], size[0])


def preprocessor_of(base: Mapping[str, Any], given: Any = None) -> Mapping[str, Any]:
    """Find a config's ``data_preprocessor``, in the order in which MMEngine does."""
    return base["model"].get("data_preprocessor") or given or base.get("data_preprocessor") or {}


def preprocess_of(base: Mapping[str, Any], preprocessor: Mapping[str, Any]) -> dict[str, Any]:
    """Follow a square crop through the test pipeline, or else the training's, to the network."""
    found: dict[str, Any] = dict(size=(CROP_SIZE, CROP_SIZE), resize=(CROP_SIZE, CROP_SIZE))
    for step in (step for step in _pipeline(base) if isinstance(step, Mapping)):
        name, pillow = bare_name(step), step.get("backend") == "pillow"
        if name == "Normalize":
            raise InputError("The pipeline has a Normalize. Move it into the data_preprocessor.")
        if name == "LoadImageFromFile":
            found["grey"] = "grayscale" in step.get("color_type", "color")
        elif name in _RESIZING and step.get("scale"):
            sides = _sides(step["scale"])
            if name.endswith("Crop"):  # mmpretrain's own give the height first.
                sides = sides[::-1]
            sides = (min(sides),) * 2 if step.get("keep_ratio") else sides
            found.update(size=sides, resize=sides, antialias=pillow)
        elif name in ("CenterCrop", "RandomCrop"):
            sides = _sides(step["crop_size"])[:: 1 if name == "CenterCrop" else -1]
            found.update(size=sides, resize=tuple(map(max, sides, found["resize"])))
        elif name == "EfficientNetCenterCrop":
            side = step["crop_size"]
            whole = side + step.get("crop_padding", 32)
            found.update(size=(side, side), resize=(whole, whole), antialias=pillow)
        elif name != "PackInputs" and not name.startswith(("Rand", "Auto", "Color")):
            message = f"Outside the config's own runs, its pipeline's {name} is left out."
            warn(message)
    padding = {key: value for key, value in preprocessor.items() if key.startswith("pad_")}
    return found | normalisation(preprocessor) | padding
