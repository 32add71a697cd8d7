"""Drawing a list of pairs from labelled faces."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.joined import readable_part
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import located, warn
from mmhyperface.io.files import check_target, write_bytes
from mmhyperface.people.pairs import FOLDS, balanced_pairs


def draw_pairs(data: Data, out: str | Path, count: int = 6000, seed: int = 0) -> dict[str, Any]:
    """Write a balanced list of up to ``count`` pairs of labelled faces, in ten folds."""
    faces = open_faces(data)
    check_target(out, "a table", *faces.files)
    faces.require_labels()
    faces = readable_part(faces)
    with located(faces.source):
        drawn = balanced_pairs(faces.people(), count, np.random.default_rng(seed))
    if len(drawn.same) <= count - 2 * FOLDS:
        message = f"{faces.source} has images for only {len(drawn.same):,} balanced pairs."
        warn(message)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for *images, same in zip(drawn.first, drawn.second, drawn.same, strict=True):
        # "./" keeps a name from reading as a comment to us, or as a formula to a spreadsheet.
        names = (re.sub(r"^(?=[#=+@ -])", "./", faces.names[index]) for index in images)
        writer.writerow([*names, int(same)])
    write_bytes(out, text.getvalue().encode())
    return dict(out=str(out), pairs=len(drawn.same), seed=seed)
