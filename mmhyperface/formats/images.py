"""Decoding faces. In this package an image is RGB, ``(112, 112, 3)``, ``uint8``."""

from typing import Any

import cv2
import numpy as np

CROP_SIZE = 112
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".webp", ".tif", ".tiff")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode_image(data: bytes) -> Any:
    """Decode an image of any size to RGB, upright by its EXIF tag; ``None`` if it is damaged."""
    try:
        image = cv2.imdecode(np.frombuffer(data, dtype=np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        return None
    return None if image is None else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Encode an RGB image in the format that ``suffix`` names."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def fit_crop(image: np.ndarray) -> np.ndarray:
    """Bring an image to 112×112 without distorting it: scale its longer side, pad the other."""
    height, width = image.shape[:2]
    scale = CROP_SIZE / max(height, width)
    if scale != 1:
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        image = cv2.resize(image, (width, height), interpolation=method)
    top, left = (CROP_SIZE - height) // 2, (CROP_SIZE - width) // 2
    bottom, right = CROP_SIZE - height - top, CROP_SIZE - width - left
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REPLICATE)
