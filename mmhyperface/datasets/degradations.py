"""The damage that κ learns from. Each kind takes a severity from 0 (mild) to 1 (severe)."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from mmhyperface.datasets.transforms import RandomTransform, RandomWarp
from mmhyperface.errors import InputError
from mmhyperface.io.images import decode_image
from mmhyperface.registry import TRANSFORMS


def _between(mild: float, severe: float, severity: float) -> float:
    """Interpolate by ratio, which is how these strengths are perceived."""
    return mild * (severe / mild) ** severity


def _coarsened(image: np.ndarray, factor: float, enlarging: int) -> np.ndarray:
    size = image.shape[1::-1]
    small = [max(1, round(side / factor)) for side in size]
    shrunk = cv2.resize(image, small, interpolation=cv2.INTER_AREA)
    return cv2.resize(shrunk, size, interpolation=enlarging)


def low_resolution(image: np.ndarray, severity: float) -> np.ndarray:
    """Shrink by 3 to 12 times, and enlarge again."""
    return _coarsened(image, _between(3, 12, severity), cv2.INTER_LINEAR)


def blur(image: np.ndarray, severity: float) -> np.ndarray:
    """Blur with a Gaussian of 1.5 to 6 pixels."""
    return cv2.GaussianBlur(image, (0, 0), _between(1.5, 6, severity))


def occlusion(image: np.ndarray, severity: float) -> np.ndarray:
    """Cover 6% to 36% of the image with a box of one colour."""
    side, aspect = _between(0.25, 0.6, severity), np.exp(np.random.uniform(-0.4, 0.4))
    height, width = round(image.shape[0] * side * aspect), round(image.shape[1] * side / aspect)
    top = np.random.randint(image.shape[0] - height + 1)
    left = np.random.randint(image.shape[1] - width + 1)
    image = image.copy()
    image[top : top + height, left : left + width] = np.random.randint(256, size=3)
    return image


def noise(image: np.ndarray, severity: float) -> np.ndarray:
    """Add Gaussian noise of 10 to 70 grey levels."""
    generator = np.random.default_rng(np.random.randint(1 << 31))
    grain = generator.standard_normal(image.shape, dtype=np.float32) * _between(10, 70, severity)
    return (image + grain).round().clip(0, 255).astype(np.uint8)


def jpeg(image: np.ndarray, severity: float) -> np.ndarray:
    """Compress at a quality of 30 down to 3."""
    options = [cv2.IMWRITE_JPEG_QUALITY, round(_between(30, 3, severity))]
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1]
    return decode_image(encoded.tobytes())


def motion(image: np.ndarray, severity: float) -> np.ndarray:
    """Smear along a line of 7 to 25 pixels."""
    size = round(_between(7, 25, severity)) | 1
    line = np.zeros((size, size), np.float32)
    line[size // 2] = 1
    turn = cv2.getRotationMatrix2D((size // 2, size // 2), np.random.uniform(0, 180), 1)
    kernel = cv2.warpAffine(line, turn, (size, size))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def darkness(image: np.ndarray, severity: float) -> np.ndarray:
    """Leave 40% down to 8% of the brightness."""
    return cv2.convertScaleAbs(image, alpha=_between(0.4, 0.08, severity))


def glare(image: np.ndarray, severity: float) -> np.ndarray:
    """Wash out a soft spot, 12 to 36 pixels in radius."""
    rows, columns = (
        np.arange(side) - np.random.uniform(0.25, 0.75) * side for side in image.shape[:2]
    )
    spot = np.exp(-(rows[:, None] ** 2 + columns**2) / (2 * _between(12, 36, severity) ** 2))
    return (image + 255 * spot[..., None]).clip(max=255).astype(np.uint8)


def speckle(image: np.ndarray, severity: float) -> np.ndarray:
    """Turn 2% to 20% of the pixels black or white."""
    draw, share = np.random.random((*image.shape[:2], 1)), _between(0.02, 0.2, severity)
    return np.where(draw < share, (draw < share / 2) * np.uint8(255), image)


def pixelation(image: np.ndarray, severity: float) -> np.ndarray:
    """Replace squares of 3 to 9 pixels by their mean."""
    return _coarsened(image, _between(3, 9, severity), cv2.INTER_NEAREST)


def shadow(image: np.ndarray, severity: float) -> np.ndarray:
    """Light one side, and leave the other 40% down to 4% of its brightness."""
    angle, middle, width, lit = np.random.uniform([0, -0.2, 0.1, 1], [2 * np.pi, 0.2, 0.6, 2])
    rows, columns = (np.linspace(-1, 1, side) for side in image.shape[:2])
    along = rows[:, None] * np.sin(angle) + columns * np.cos(angle) - middle
    gain = np.interp(along, [-width, width], [_between(0.4, 0.04, severity), lit])
    return cv2.convertScaleAbs(image * gain[..., None])


def exposure(image: np.ndarray, severity: float) -> np.ndarray:
    """Apply a gamma of 2 to 5, or of its inverse."""
    gamma = _between(2, 5, severity) ** np.random.choice([-1, 1])
    return cv2.LUT(image, cv2.convertScaleAbs(255 * np.linspace(0, 1, 256) ** gamma))


def haze(image: np.ndarray, severity: float) -> np.ndarray:
    """Leave 45% down to 10% of the contrast."""
    kept = _between(0.45, 0.1, severity)
    return cv2.convertScaleAbs(image, alpha=kept, beta=(1 - kept) * np.random.uniform(40, 230))


def tint(image: np.ndarray, severity: float) -> np.ndarray:
    """Leave one colour: from nearly grey to a strong cast."""
    grey = image @ np.random.dirichlet(np.ones(3))
    cast = np.random.lognormal(0, _between(0.03, 0.6, severity), 3)
    return cv2.convertScaleAbs(grey[..., None] * cast)


def misalignment(image: np.ndarray, severity: float) -> np.ndarray:
    """Turn by up to 10° or up to 25°, and scale and shift to match."""
    return RandomWarp(*np.array([25, 0.3, 12]) * _between(0.4, 1, severity)).apply(image)


def bad_camera(image: np.ndarray, severity: float) -> np.ndarray:
    """Change the light, and then damage mildly in one of the usual ways."""
    lit = RandomDegrade(kinds=_LIGHT, severity=(0, 0.7)).apply(image)
    return RandomDegrade(severity=(severity / 2, severity / 2)).apply(lit)


_LIGHT = "shadow", "exposure", "haze", "tint"
_USUAL = "low_resolution", "blur", "occlusion", "noise", "jpeg"
FITTED_KINDS = *_USUAL, *_LIGHT, "misalignment", "bad_camera"
"""What κ and the scorer are fitted on."""
TESTED_KINDS = "motion", "darkness", "glare", "speckle", "pixelation"
"""Nothing is fitted on these, so they show how a model meets damage that is new to it."""
KINDS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    name: globals()[name] for name in FITTED_KINDS + TESTED_KINDS
}


@TRANSFORMS.register_module()
class RandomDegrade(RandomTransform):
    """Damage an image in one way, chosen at random.

    Args:
        prob: The share of images that are damaged.
        kinds: By default ``low_resolution``, ``blur``, ``occlusion``, ``noise`` and ``jpeg``. There
            are also ``shadow``, ``exposure``, ``haze``, ``tint``, ``misalignment`` and
            ``bad_camera``. Nothing is fitted on ``motion``, ``darkness``, ``glare``, ``speckle``
            or ``pixelation``, so those test κ on damage that is new to it. ``"fitted"`` names the
            eleven others.
        severity: The range to draw from, within 0 to 1.
    """

    def __init__(
        self,
        prob: float = 0.5,
        kinds: Sequence[str] = _USUAL,
        severity: Sequence[float] = (0.0, 1.0),
    ) -> None:
        super().__init__(prob)
        kinds = FITTED_KINDS if kinds == "fitted" else kinds
        if not kinds or not set(kinds) <= set(KINDS):
            raise InputError(f"kinds must be a list from {list(KINDS)}, not {kinds!r}.")
        if len(severity) != 2 or not 0 <= severity[0] <= severity[1] <= 1:
            raise InputError(f"severity must be (low, high) within 0 to 1, not {severity}.")
        self.kinds, self.severity = list(kinds), tuple(severity)

    def apply(self, image: np.ndarray) -> np.ndarray:
        kind = self.kinds[np.random.randint(len(self.kinds))]
        return KINDS[kind](image, np.random.uniform(self.severity[0], self.severity[1]))
