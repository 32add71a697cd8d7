"""One self-contained page of results."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmhyperface.formats.face_set import FaceSet, spread
from mmhyperface.formats.files import write_bytes
from mmhyperface.formats.images import encode_image
from mmhyperface.visualization.tables import results_tables

_MOST_FACES = 120


def write_report(
    path: Path, results: Mapping[str, Any], faces: FaceSet, kappa: Mapping[int, float]
) -> None:
    """Show a pipeline's tables, and the faces in ``kappa`` from the highest κ to the lowest."""
    order = sorted(kappa, key=lambda index: -kappa[index])
    shown = [order[place] for place in spread(len(order), _MOST_FACES)]
    tiles = [
        dict(
            name=faces.name(index),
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
