"""One self-contained page of results."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mmhyperface.formats.faces import FaceSet
from mmhyperface.formats.files import write_bytes
from mmhyperface.formats.images import encode_image
from mmhyperface.visualization.tables import results_tables

_MOST_FACES = 120


def write_report(path: Path, results: Mapping[str, Any], faces: FaceSet, kappa: np.ndarray) -> None:
    """Show a pipeline's tables, and faces from the highest κ to the lowest."""
    order = np.argsort(-kappa, kind="stable")
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_FACES)).round().astype(int)]
    tiles = [
        dict(
            name=faces.names[index],
            kappa=float(kappa[index]),
            jpeg=base64.b64encode(encode_image(faces.read(index), ".jpg")).decode(),
        )
        for index in shown
    ]
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html").render(
        data=results["data"], tables=results_tables(results), tiles=tiles
    )
    write_bytes(path, page.encode())
