"""Decoding faces. In this package an image is RGB, ``(112, 112, 3)``, ``uint8``."""

import io
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from mmhyperface.errors import InputError

CROP_SIZE = 112
MOST_PIXELS = 150_000_000
MOST_BYTES = 500_000_000
"""Of an image's file, or of a record in a pack."""
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".webp", ".tif", ".tiff")
# OpenCV darkens a TIFF by its alpha, ignores the maximum that a PGM or PPM declares, and in
# version 4.11 ignores a WebP's EXIF tag.
_FOR_PILLOW = (b"II", b"MM", b"P2", b"P3", b"P5", b"P6", b"RI")
_FORMATS = ["JPEG", "PNG", "BMP", "PPM", "WEBP", "TIFF", "GIF", "JPEG2000"]
_JPEG = b"\xff\xd8"
# The segments that may precede a frame's header: tables, application data and comments.
_JPEG_PREAMBLE = {bytes([0xFF, kind]) for kind in (0xC4, 0xDB, *range(0xE0, 0xF0), 0xFE)}
_JPEG_CROP_FRAME = b"\xff\xc0\x00\x11\x08" + 2 * CROP_SIZE.to_bytes(2, "big")
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, TypeError, Image.DecompressionBombError)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def from_array(image: np.ndarray, channel_order: str = "rgb") -> np.ndarray:
    """Bring grey or colour pixels, of 8 or 16 bits or of floats, to RGB bytes. Alpha is dropped.

    Floats run from 0 to 1 unless some are higher; those, and wider integers, from 0 to 255.
    """
    pixels = image[..., None] if image.ndim == 2 else image
    if (
        pixels.ndim != 3
        or not pixels.size
        or pixels.shape[2] > 4
        or pixels.dtype.kind not in "buif"
    ):
        raise InputError(
            f"an array of {image.dtype} {image.shape} is no image. Give (height, width) or "
            "(height, width, channels)."
        )
    if pixels.dtype != np.uint8:
        low, high, kind = pixels.min(), pixels.max(), pixels.dtype.str[1:]
        white = 65535 if kind == "u2" else 1 if kind[0] in "bf" and high <= 1 else 255
        if not (low >= 0 and high <= white):
            raise InputError(f"its pixels run from {low} to {high}. Give 0 to 255, not normalised.")
        pixels = (pixels.astype(np.float32) * (255 / white)).round().astype(np.uint8)
    channels = (
        [0, 0, 0] if pixels.shape[2] < 3 else [0, 1, 2] if channel_order == "rgb" else [2, 1, 0]
    )
    return np.ascontiguousarray(pixels[..., channels])


def from_pillow(image: Image.Image) -> np.ndarray:
    """Bring a PIL image of any mode to RGB bytes, upright by its EXIF tag."""
    try:
        image = ImageOps.exif_transpose(image) or image
        if image.mode == "F" or image.mode.startswith("I"):  # Converting these would clip them.
            pixels = np.asarray(image)
            wide = pixels.dtype.kind == "i" and pixels.min() >= 0 and 255 < pixels.max() < 1 << 16
            return from_array(pixels.astype(np.uint16) if wide else pixels)
        return from_array(np.asarray(image.convert("RGBA" if image.mode == "P" else "RGB")))
    except InputError:
        raise
    except _PILLOW_ERRORS as error:
        raise InputError(f"the image is damaged ({error}).") from None


def read_image_file(path: Path) -> bytes:
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > MOST_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes, and the limit for an image is {MOST_BYTES:,}. "
                "Shrink or remove it."
            )
        return file.read(size or MOST_BYTES)  # A pipe has no size.


def _is_jpeg_crop(data: bytes) -> bool:
    """Tell the usual case by its header, which Pillow would read far more slowly."""
    at = 2 if data.startswith(_JPEG) else len(data)
    while data[at : at + 2] in _JPEG_PREAMBLE:
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return data[at : at + 9] == _JPEG_CROP_FRAME


def _check_pixels(data: bytes) -> None:
    """A few bytes can declare an image that fills the memory."""
    try:
        fits = math.prod(Image.open(io.BytesIO(data), formats=_FORMATS).size) <= MOST_PIXELS
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        fits = False
    except _PILLOW_ERRORS:  # The decoder will say whether it is damaged.
        return
    if not fits:
        raise InputError(f"it has over {MOST_PIXELS:,} pixels, the limit. Shrink or remove it.")


def decode_image(data: bytes) -> Any:
    """Decode an image to RGB, upright by its EXIF tag; ``None`` if it is damaged."""
    if not _is_jpeg_crop(data):
        _check_pixels(data)
    if data[:2] in _FOR_PILLOW:
        with suppress(*_PILLOW_ERRORS):  # OpenCV reads a few kinds that Pillow does not.
            return from_pillow(Image.open(io.BytesIO(data), formats=["TIFF", "PPM", "WEBP"]))
    try:
        if data[:2] == _JPEG and hasattr(cv2, "IMREAD_COLOR_RGB"):  # From OpenCV 4.11.
            return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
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
