"""The page that shows each person's best faces."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from mmhyperface.io.images import encode_image
from mmhyperface.io.people_table import Row, shown
from mmhyperface.progress import tracked
from mmhyperface.visualization.report import filled

MARK = b'<meta name="generator" content="mmhyperface group">'
_MOST_PEOPLE, _MOST_FACES, _MOST_A_PERSON = 500, 1500, 8


def people_page(rows: Sequence[Row], table: str, read: Callable[[int], np.ndarray] | None) -> bytes:
    """Show the largest groups, and the faces left alone. ``read`` gives a row's crop, if it can."""
    groups = defaultdict(list)
    for index in sorted(range(len(rows)), key=lambda n: -(rows[n].kappa or 0)):
        groups[rows[index].person].append(index)
    alone = groups.pop("", [])
    largest = sorted(groups, key=lambda own: -len(groups[own]))[:_MOST_PEOPLE]
    each = min(_MOST_A_PERSON, _MOST_FACES // max(len(largest), 1))
    sections = [(shown(own), len(groups[own]), groups[own][:each]) for own in largest]
    sections += [("left alone", len(alone), alone[:each])] * bool(alone)
    # In order, so that a photo is decoded once.
    wanted = tracked(sorted(index for *_, best in sections for index in best), "Drawing")
    jpegs = {index: encode_image(read(index), ".jpg") for index in wanted} if read else {}
    counts = dict(people=len(groups), hidden=len(groups) - len(largest))
    return filled("people.html", table=table, rows=rows, sections=sections, jpegs=jpegs, **counts)
