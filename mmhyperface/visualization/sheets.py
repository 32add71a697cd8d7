"""Contact sheets: rows of faces with captions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mmhyperface.io.images import CROP_SIZE
from mmhyperface.visualization.drawing import DPI

_GAP, _TITLE, _LINE = 10, 26, 14
_LETTERS_A_FACE, _TITLE_LETTER = 17, 9


class Tile(NamedTuple):
    """One face, or a few side by side, over lines of text."""

    faces: Sequence[np.ndarray]
    caption: Sequence[str]


def _fit(text: str, letters: int) -> str:
    return text if len(text) <= letters else "…" + text[1 - letters :]


def contact_sheet(rows: Sequence[tuple[str, Sequence[Tile]]]) -> Figure:
    """Draw rows of tiles, each under its title if it has one, at the faces' own size."""
    texts: list[tuple[int, int, str, bool]] = []
    placed, top, width = [], _GAP, 4 * CROP_SIZE
    for title, tiles in rows:
        if title:
            texts.append((_GAP, top + 4, title, True))
            top, width = top + _TITLE, max(width, _GAP + _TITLE_LETTER * len(title))
        left = _GAP
        for faces, caption in tiles:
            placed.append((top, left, np.concatenate(faces, axis=1)))
            for number, line in enumerate(caption):
                text = _fit(line, _LETTERS_A_FACE * len(faces))
                texts.append((left, top + CROP_SIZE + 3 + _LINE * number, text, False))
            left += CROP_SIZE * len(faces) + _GAP
        lines = max((len(tile.caption) for tile in tiles), default=0)
        top, width = top + CROP_SIZE * bool(tiles) + _LINE * lines + _GAP, max(width, left)
    canvas = np.full((top, width, 3), 255, dtype=np.uint8)
    for y, x, image in placed:
        canvas[y : y + CROP_SIZE, x : x + image.shape[1]] = image
    figure = Figure((width / DPI, top / DPI), DPI)
    figure.figimage(canvas, zorder=-1)
    for x, y, text, heading in texts:
        size, weight = (10, "bold") if heading else (8, "normal")
        figure.text(
            x / width, 1 - y / top, text, va="top", size=size, weight=weight, parse_math=False
        )
    return figure
