"""Finding the copies of a photo among one person's crops.

It goes by pixels, as a model is trained to give all of a person's photos one embedding.
"""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

_SIZE, _MARGIN = 56, 6
_INNER = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
# These are correlations. A copy at a third of the size keeps 0.99. Two photos of one sitting reach
# 0.96 in LFW; but those of a sitter who held still reach 0.99 once one is fitted onto the other.
_WORTH_A_LOOK, _COPY_IN_PLACE, _COPY_ONCE_FITTED = 0.75, 0.985, 0.994
_LOOKS = 2


def _band(grey: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """Leave out the finest detail, which a copy loses, and the shading, which any photo shares."""
    image = grey.astype(np.float32)
    return cv2.GaussianBlur(image, (0, 0), fine) - cv2.GaussianBlur(image, (0, 0), coarse)


def _outline(grey: np.ndarray) -> np.ndarray:
    inner = _band(grey, 1.5, 6)[_INNER]
    small = cv2.resize(inner - inner.mean(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return small / max(np.linalg.norm(small), 1e-6)


def _is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    inner, other = _band(first, 1.4, 3)[_INNER], _band(second, 1.4, 3)
    if cv2.computeECC(inner, other[_INNER]) > _COPY_IN_PLACE:
        return True
    # A copy of a whole photo was aligned by landmarks of its own.
    start = np.array([[1, 0, _MARGIN], [0, 1, _MARGIN]], np.float32)
    until = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-3
    try:
        fit = cv2.findTransformECC(inner, other, start, cv2.MOTION_AFFINE, until, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # They are too unlike to be fitted.
        return False
    return fit[0] > _COPY_ONCE_FITTED


def find_copies(crops: Iterable[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Yield the place of each RGB crop that repeats an earlier one, and the place of that one.

    A copy may have been encoded again, resized, mirrored or aligned again.
    """
    greys = [
        cv2.resize(
            cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (_SIZE, _SIZE), None, 0, 0, cv2.INTER_AREA
        )
        for crop in crops
    ]
    outlines = np.stack([_outline(grey) for grey in greys])
    for n, grey in enumerate(greys[1:], 1):
        sides = np.stack([outlines[n], outlines[n, :, ::-1]]).reshape(2, -1)
        alike = (outlines[:n].reshape(n, -1) @ sides.T).ravel()
        close = np.flatnonzero(alike > _WORTH_A_LOOK)
        for best in close[np.argsort(-alike[close])[:_LOOKS]]:
            earlier, mirrored = divmod(int(best), 2)
            if _is_copy(greys[earlier], grey[:, ::-1] if mirrored else grey):
                outlines[n] = 0  # Or a slow video would be one long chain of copies.
                yield n, earlier
                break
