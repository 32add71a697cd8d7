"""Augmentations that leave a face as recognisable as it was."""

from typing import Any

import cv2
import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.registry import TRANSFORMS


class RandomTransform:
    """Change ``results["img"]`` with probability ``prob``, drawing from ``numpy.random``."""

    def __init__(self, prob: float) -> None:
        if not 0 <= prob <= 1:
            raise InputError(f"{type(self).__name__}'s prob must be from 0 to 1, not {prob}.")
        self.prob = prob

    def apply(self, image: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.random() < self.prob:
            results["img"] = self.apply(results["img"])
        return results


@TRANSFORMS.register_module()
class RandomMirror(RandomTransform):
    """Swap left and right with probability ``prob``."""

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__(prob)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return cv2.flip(image, 1)


@TRANSFORMS.register_module()
class RandomWarp(RandomTransform):
    """Turn, scale and shift a little, as imperfect alignment does.

    Args:
        degrees: The largest turn.
        scale: The largest change of size, as a share.
        shift: The largest shift, in pixels.
        prob: The share of images that are changed.
    """

    def __init__(
        self, degrees: float = 8.0, scale: float = 0.08, shift: float = 4.0, prob: float = 1.0
    ) -> None:
        super().__init__(prob)
        self.limits = np.array([degrees, scale, shift, shift])

    def apply(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        degrees, scale, *shift = np.random.uniform(-1, 1, 4) * self.limits
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1 + scale)
        matrix[:, 2] += shift
        return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


@TRANSFORMS.register_module()
class RandomLighting(RandomTransform):
    """Change contrast and brightness.

    Args:
        contrast: The largest change of contrast, as a share.
        brightness: The largest change of brightness, in grey levels.
        prob: The share of images that are changed.
    """

    def __init__(self, contrast: float = 0.25, brightness: float = 25.0, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.limits = np.array([contrast, brightness])

    def apply(self, image: np.ndarray) -> np.ndarray:
        contrast, brightness = np.random.uniform(-1, 1, 2) * self.limits
        table = (np.arange(256) - 127.5) * (1 + contrast) + 127.5 + brightness
        return cv2.LUT(image, table.round().clip(0, 255).astype(np.uint8))
