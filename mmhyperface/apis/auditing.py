"""Finding a training set's poor images and its wrong labels."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from mmengine.device import get_device

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import embed_faces, join
from mmhyperface.io.columns import write_csv
from mmhyperface.io.files import check_folder
from mmhyperface.models.base import FaceModel
from mmhyperface.models.teacher import Models, load_model
from mmhyperface.people.centers import label_evidence
from mmhyperface.visualization.drawing import save_figures
from mmhyperface.visualization.sheets import Tile, contact_sheet

_COLUMNS = (
    *("name", "label", "kappa", "kappa_rank", "own_cosine"),
    *("nearest_label", "nearest_cosine", "disagreement", "disagreement_rank"),
)
_POOR_ROWS, _POOR_A_ROW = 3, 9
_SUSPECT_ROWS, _SUSPECTS_A_ROW = 6, 3


def _rows(title: str, tiles: list[Tile], width: int) -> list[tuple[str, list[Tile]]]:
    return [("" if n else title, tiles[n : n + width]) for n in range(0, len(tiles), width)]


class _Findings:
    """The rankings of the images that could be read. Their μ goes to a file in ``scratch``."""

    def __init__(self, model: FaceModel, faces: FaceSet, scratch: Path) -> None:
        with tempfile.TemporaryFile(dir=scratch) as file:
            parts = []
            for arrays in embed_faces(model, faces, flip=False):
                file.write(arrays["mu"].astype(np.float16).tobytes())
                parts.append({key: arrays[key] for key in ("index", "kappa_raw")})
            file.flush()
            read, kappa = join(parts, faces).values()
            mu = np.memmap(file, np.float16, "r").reshape(len(read), -1)
            self.person = np.unique(faces.labels[read], return_inverse=True)[1]
            if not self.person.any():
                raise InputError(f"{faces.source} holds one person. Give each person a folder.")
            evidence = label_evidence(mu, kappa, self.person, model.device)
        self.faces, (self.own, self.other, self.nearest) = Subset(faces, read), evidence
        self.disagreement = kappa * (self.other - self.own)
        self.kappa = model.scorer.tempering(kappa)
        self.suspects = np.argsort(-self.disagreement, kind="stable")
        self.poorest = np.argsort(kappa, kind="stable")
        self.doubted = int((self.disagreement > 0).sum())
        self._typical = np.lexsort((-np.nan_to_num(self.own), self.person))
        self._starts = np.unique(self.person[self._typical], return_index=True)[1]

    def _example(self, person: int, besides: int = -1) -> int:
        """A person's most typical image, or their next."""
        start = self._starts[person]
        return int(self._typical[start + (self._typical[start] == besides)])

    def table(self) -> Iterator[list[Any]]:
        faces, kappa_rank = self.faces, np.argsort(self.poorest) + 1
        for rank, n in enumerate(self.suspects, 1):
            yield [
                *(faces.name(n), faces.person(n), self.kappa[n], kappa_rank[n], self.own[n]),
                *(faces.person(self._example(self.nearest[n])), self.other[n]),
                *(self.disagreement[n], None if np.isnan(self.own[n]) else rank),
            ]

    def sheet(self) -> Figure:
        faces, doubted = self.faces, []
        poor = [
            Tile([faces.read(n)], [f"κ {self.kappa[n]:.0f}", faces.name(n)])
            for n in self.poorest[: _POOR_ROWS * _POOR_A_ROW]
        ]
        for n in self.suspects[: min(_SUSPECT_ROWS * _SUSPECTS_A_ROW, self.doubted)]:
            shown = n, self._example(self.person[n], n), self._example(self.nearest[n])
            caption = [
                f"{faces.name(n)}: {self.disagreement[n]:.0f} nats",
                f"labelled {faces.person(n)}, nearer {faces.person(shown[2])}",
            ]
            doubted.append(Tile([faces.read(index) for index in shown], caption))
        title = "Likely wrong labels: the image, whom it is labelled as, and whom it is nearer"
        rows = _rows("The lowest κ", poor, _POOR_A_ROW) + _rows(title, doubted, _SUSPECTS_A_ROW)
        return contact_sheet(rows)


def audit(model: Models, data: Data, out: str | Path, skip_damaged: bool = False) -> dict[str, Any]:
    """Rank labelled faces by low κ, and by confident disagreement with their label.

    An image's ``disagreement`` is the log-likelihood ratio, in nats, of the nearest other person's
    centre to its own person's: raw κ times the difference of the cosines. Centres come from the
    set's other images, since a classifier may have learnt the wrong labels. Someone's only image
    has none.

    Args:
        model: A checkpoint with a κ, or several to fuse by BEA.
        data: A folder of people, a list file or a pack.
        out: The folder for ``audit.csv``, with the worst disagreement first, and ``audit.png``.
        skip_damaged: Leave out unreadable images.
    """
    faces = open_faces(data, skip_damaged=skip_damaged)
    check_folder(out := Path(out), faces.source)
    faces.require_labels()
    if not (network := load_model(model).to(get_device())).has_kappa:
        raise InputError(f"{model} has no κ. Run 'mmhyperface fit-kappa' first.")
    out.mkdir(parents=True, exist_ok=True)
    found = _Findings(network, faces, out)
    write_csv(out / "audit.csv", _COLUMNS, found.table())
    save_figures(out, dict(audit=found.sheet()))
    return dict(
        table=str(out / "audit.csv"),
        sheet=str(out / "audit.png"),
        images=len(found.faces),
        skipped=len(faces) - len(found.faces),
        nearer_another_person=found.doubted,
    )
