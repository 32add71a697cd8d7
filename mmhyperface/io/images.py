"""Decoding faces. In this package an image is RGB, ``(112, 112, 3)``, ``uint8``."""

import io
import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from mmhyperface.errors import InputError
from mmhyperface.io.limits import MOST_BYTES, MOST_PIXELS

CROP_SIZE = 112
_DARKEST = 1 << 12
_JPEG_SUFFIXES = ".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg"
_UNREAD_SUFFIXES = ".heic", ".heif", ".jxl"  # These are refused by name, and not passed over.
_OTHER_SUFFIXES = ".png .bmp .pgm .ppm .pnm .webp .tif .tiff .avif .gif .jp2"
SUFFIXES = (*_JPEG_SUFFIXES, *_OTHER_SUFFIXES.split(), *_UNREAD_SUFFIXES)
_VIDEO_SUFFIXES = ".mp4 .m4v .mov .avi .mkv .webm .wmv .flv .mpg .mpeg .mts .m2ts .ts .3gp"
_UNREAD = re.compile(rb"....(ftyp(?!avif)|JXL )|\xff\n", re.DOTALL)
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_NOISE = b"".join(b"not part of the image\xff%c" % restart for restart in range(0xD0, 0xD8))
# Only these formats are opened: for some others, such as EPS, Pillow runs another program.
_SAFE = "JPEG", "PNG", "BMP", "PPM", "WEBP", "TIFF", "GIF", "JPEG2000", "AVIF", "SUN"
Image.init()
# Editors leave megabytes of history in a PNG, and Pillow would refuse the image for it.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
_FORMATS = [name for name in _SAFE if name in Image.OPEN]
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
    pixels = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    if pixels.dtype != np.uint8:
        low, high, kind = pixels.min(), pixels.max(), pixels.dtype.str[1:]
        white = 65535 if kind == "u2" else 1 if kind[0] in "bf" and high <= 1 else 255
        if not (low >= 0 and high <= white):
            raise InputError(f"its pixels run from {low} to {high}. Give 0 to 255, not normalised.")
        if kind == "u2" and 0 < high < _DARKEST:
            raise InputError(
                f"it has 16 bits, but no pixel above {high}, so it would be nearly black. Scale it "
                "to fill 16 bits, or save it in 8."
            )
        pixels = (pixels.astype(np.float32) * (255 / white)).round().astype(np.uint8)
    channels = (
        [0, 0, 0] if pixels.shape[2] < 3 else [0, 1, 2] if channel_order == "rgb" else [2, 1, 0]
    )
    return np.ascontiguousarray(pixels[..., channels])


def from_pillow(image: Image.Image) -> np.ndarray:
    """Bring a PIL image of any mode to RGB bytes, upright by its EXIF tag."""
    try:
        with suppress(SyntaxError):  # A broken tag gives no orientation.
            image = ImageOps.exif_transpose(image) if image.getexif() else image
        if image.mode == "RGB":
            return np.array(image)
        if image.mode == "F" or image.mode.startswith("I"):  # Converting these would clip them.
            pixels = np.asarray(image)
            wide = pixels.dtype.kind == "i" and pixels.min() >= 0 and 255 < pixels.max() < 1 << 16
            return from_array(pixels.astype(np.uint16) if wide else pixels)
        return from_array(np.asarray(image.convert("RGBA" if image.mode == "P" else "RGB")))
    except InputError:
        raise
    except _PILLOW_ERRORS as error:
        raise InputError(f"the image is damaged ({error}).") from None


def refuse_video(path: Path) -> None:
    if path.suffix.lower() in _VIDEO_SUFFIXES.split():
        raise InputError(
            f"{path} is a video. Save its frames as images, as by: ffmpeg -i VIDEO -r 1 %05d.jpg"
        )


def read_image_file(path: Path) -> bytes:
    refuse_video(path)
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > MOST_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes, and the limit for an image is {MOST_BYTES:,}. "
                "Shrink or remove it."
            )
        return file.read(size or MOST_BYTES)  # A pipe has no size.


def _decode(data: bytes) -> Any:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if math.prod(image.size) <= MOST_PIXELS:  # A few bytes can declare enough to fill memory.
            for tag in ("xmp", "XML:com.adobe.xmp"):  # Pillow would also turn the image by these.
                image.info.pop(tag, None)
            image.load()
            return from_pillow(image)
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pass
    except _PILLOW_ERRORS:
        return None
    raise InputError(f"it has over {MOST_PIXELS:,} pixels, the limit. Shrink or remove it.")


def decode_image(data: bytes) -> Any:
    """Decode an image to RGB, upright by its EXIF tag; ``None`` if it is damaged."""
    image = _decode(data)
    if image is None and _UNREAD.match(data):
        raise InputError("HEIC, JPEG XL and videos are not read. Save it as a JPEG or a PNG.")
    if image is None and data.startswith(_JPEG_START):
        # If only the end marker is lost, noise before a new one changes no pixel.
        ends = _JPEG_END, _JPEG_NOISE + _JPEG_END
        plain, noisy = (_decode(data.removesuffix(b"\xff") + end) for end in ends)
        return plain if np.array_equal(plain, noisy) else None
    if image is not None and image[::16, ::16].max() <= _DARKEST >> 8:
        # Pillow keeps only the high bytes of 16-bit colour, so the guard must see the file's own.
        stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is not None and stored.dtype == np.uint16:
            from_array(stored)
    return image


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
