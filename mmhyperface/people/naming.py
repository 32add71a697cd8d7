"""Grouping the rows of a table, so that its numbers, names and corrections last."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy

from mmhyperface.io.people_table import Row, is_number
from mmhyperface.people.linkage import Evidence, link

_CUT_OUT = re.compile(r"\.face\d+\.png$")  # As ``crop --all-faces`` names the faces of one photo.


def _numbered(keys: Sequence[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def touched_people(rows: Sequence[Row]) -> set[str]:
    """Find those whom the user has named, or has given a face or taken one from."""
    named = {row.person for row in rows if not is_number(row.person)}
    return named.union(*((row.person, row.suggested) for row in rows if row.corrected)) - {""}


def name_people(
    rows: Sequence[Row], evidence: Evidence, poor: np.ndarray, touched: set[str], last_number: int
) -> int:
    """Fill in each row's person, and return the highest number that has now been given.

    Earlier groups are never parted, and two ``touched`` ones never merge. Of two that do merge,
    the touched one keeps its label, or else the larger.
    """
    photo = _numbered([_CUT_OUT.sub(".", row.name) for row in rows])
    shared = np.flatnonzero(np.bincount(photo)[photo] > 1)
    theirs = np.flatnonzero([row.person in touched for row in rows])
    places = np.r_[shared, theirs], np.r_[1 + photo[shared], 0 * theirs]
    marks = scipy.sparse.coo_array((np.ones(len(places[0])), places), (len(rows), len(rows) + 1))
    start = _numbered([row.person or index for index, row in enumerate(rows)])
    groups = link(evidence, start, marks, poor).tolist()
    sizes = Counter(row.person for row in rows)
    earlier = {row.person: group for row, group in zip(rows, groups, strict=True) if row.person}
    order = sorted(earlier, key=lambda own: (own in touched, sizes[own]))
    labels = {earlier[person]: person for person in order}
    for group, size in Counter(groups).most_common():
        if size > 1 and group not in labels:
            labels[group] = str(last_number := last_number + 1)
    for row, group in zip(rows, groups, strict=True):
        if not row.corrected:
            row.person = row.suggested = labels.get(group, "")
    return last_number
