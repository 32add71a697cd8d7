"""What all figures share. Nothing here touches pyplot, so no display is needed."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mmhyperface.io.files import write_bytes
from mmhyperface.io.images import decode_image

DPI = 100
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
BELOW: dict[str, Any] = dict(
    loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, fontsize=9, frameon=False
)
"""Puts a legend where it covers no curve."""


def panels(count: int = 1, columns: int = 3, size: tuple[float, float] = (5, 3.8)) -> Any:
    """Return a figure and a list of its ``count`` axes."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), DPI, layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def render(figure: Figure) -> bytes:
    """Draw a figure as a PNG."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def save_figures(folder: Path, figures: Mapping[str, Figure]) -> dict[str, bytes]:
    """Write each figure as ``<name>.png``, and return the files' contents."""
    images = {name: render(figure) for name, figure in figures.items()}
    for name, image in images.items():
        write_bytes(folder / f"{name}.png", image, private=True)
    return images


def show_figures(visualizer: Any, images: Mapping[str, bytes], step: int = 0) -> None:
    """Send rendered figures to each back end of an MMEngine visualiser."""
    for name, image in images.items():
        visualizer.add_image(name, decode_image(image), step)
