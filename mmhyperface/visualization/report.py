"""One self-contained page of tables, figures and faces."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.io.files import write_bytes
from mmhyperface.io.images import encode_image
from mmhyperface.visualization.tables import Table

_MOST_FACES = 120


def write_page(
    path: Path,
    title: str,
    introduction: str,
    findings: Sequence[Sequence[str]],
    tables: Mapping[str, Table],
    figures: Mapping[str, bytes],
    faces: FaceSet,
    kappa: Mapping[int, float],
) -> None:
    """Show findings, tables, PNG figures, and the faces in ``kappa`` by falling κ."""
    order = sorted(kappa, key=lambda index: -kappa[index])
    tiles = [
        dict(name=faces.name(i), kappa=float(kappa[i]), jpeg=encode_image(faces.read(i), ".jpg"))
        for i in (order[place] for place in spread(len(order), _MOST_FACES))
    ]
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html").render(
        title=title,
        introduction=introduction,
        findings=findings,
        tables=tables,
        figures=figures,
        tiles=tiles,
        ranked=len(order),
    )
    write_bytes(path, page.encode(errors="backslashreplace"))
