"""The sheets by which an audit is checked by eye."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.people.cleaning import DROPPED, Cleaning, Reason
from mmhyperface.visualization.sheets import Tile, contact_sheet

_POOR_ROWS, _POOR_A_ROW = 3, 9
_SUSPECT_ROWS, _SUSPECTS_A_ROW = 6, 3
_CHANGE_ROWS, _CHANGES_A_ROW = 3, 5
_TITLES = {
    Reason.copy: "Copies: the image, and the one that it repeats",
    Reason.wrong_label: "Wrong labels: the image, and whom it is given to or is not",
    Reason.two_people: "Two people in a label: the second, and whom they are given to or are not",
    Reason.two_labels: "One person under two labels: an image from each",
    Reason.in_test_set: "People of a test set: the image, and the test's",
}


def _rows(title: str, tiles: list[Tile], width: int) -> list[tuple[str, list[Tile]]]:
    return [("" if n else title, tiles[n : n + width]) for n in range(0, len(tiles), width)]


def ranking_sheet(
    faces: FaceSet,
    poorest: np.ndarray,
    kappa: np.ndarray,
    suspects: Iterable[tuple[int, int, int]],
    disagreement: np.ndarray,
) -> Figure:
    """Each of the ``suspects`` comes with an image of its own label, and one of the nearest."""
    poor = [
        Tile([faces.read(n)], [f"κ {kappa[n]:.0f}", faces.name(n)])
        for n in poorest[: _POOR_ROWS * _POOR_A_ROW]
    ]
    doubted = []
    for n, own, other in islice(suspects, _SUSPECT_ROWS * _SUSPECTS_A_ROW):
        caption = [
            f"{faces.name(n)}: {disagreement[n]:.0f} nats",
            f"labelled {faces.person(n)}, nearer {faces.person(other)}",
        ]
        doubted.append(Tile([faces.read(index) for index in (n, own, other)], caption))
    title = "Likely wrong labels: the image, whom it is labelled as, and whom it is nearer"
    rows = _rows("The lowest κ", poor, _POOR_A_ROW) + _rows(title, doubted, _SUSPECTS_A_ROW)
    return contact_sheet(rows)


def changes_sheet(faces: FaceSet, tests: FaceSet, cleaning: Cleaning) -> Figure:
    """Show an even sample of each kind of change. The surest alone would hide any mistakes."""
    rows = []
    for reason, title in _TITLES.items():
        changed, tiles = np.flatnonzero(cleaning.reasons == reason), []
        changed = changed[np.unique(faces.labels[changed], return_index=True)[1]]
        others = tests if reason == Reason.in_test_set else faces
        for n in changed[spread(len(changed), _CHANGE_ROWS * _CHANGES_A_ROW)]:
            other = cleaning.witness[n]
            action = "dropped" if cleaning.labels[n] == DROPPED else f"now {faces.person(other)}"
            caption = [faces.name(n), others.name(other), action]
            tiles.append(Tile([faces.read(n), others.read(other)], caption))
        rows += _rows(title, tiles, _CHANGES_A_ROW)
    return contact_sheet(rows or [("Nothing was changed", [])])
