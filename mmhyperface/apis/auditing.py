"""Finding what is wrong with a training set, and writing it clean."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.device import get_device

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import JoinedFaces, Subset
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.datasets.sources.selection import FILES, write_selection
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import embed_faces, join
from mmhyperface.io.columns import write_csv
from mmhyperface.io.files import check_folder, claimed, write_bytes
from mmhyperface.models.base import FaceModel
from mmhyperface.models.teacher import Models, load_model
from mmhyperface.people.centers import label_evidence
from mmhyperface.people.cleaning import DROPPED, Cleaning, Reason
from mmhyperface.scoring.evidence import evidence_by_labels
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.audit_sheets import changes_sheet, ranking_sheet
from mmhyperface.visualization.drawing import render

_OUTPUTS = dict(
    table="audit.csv",
    sheet="audit.png",
    changes="changes.csv",
    changes_sheet="changes.png",
    labels="clean_labels.csv",
)
_COLUMNS = (
    *("name", "label", "kappa", "kappa_rank", "own_cosine"),
    *("nearest_label", "nearest_cosine", "disagreement", "disagreement_rank"),
)
_CHANGES = "name", "label", "action", "reason", "new_label", "compared_with", "log_ratio"


def _embedded(model: FaceModel, faces: FaceSet, scratch: Path) -> tuple[np.ndarray, FaceEmbedding]:
    """Return the images that could be read. Their μ is mapped from a temporary file."""
    with tempfile.TemporaryFile(dir=scratch) as file:
        parts = []
        for arrays in embed_faces(model, faces, flip=False):
            file.write(arrays["mu"].astype(np.float16).tobytes())
            parts.append({key: arrays[key] for key in ("index", "kappa_raw")})
        file.flush()
        read, kappa = join(parts, faces).values()
        return read, FaceEmbedding(np.memmap(file, np.float16, "r").reshape(len(read), -1), kappa)


class _Findings:
    """The rankings of the images that could be read, and what becomes of each."""

    def __init__(self, model: FaceModel, faces: FaceSet, tests: FaceSet, scratch: Path) -> None:
        # The test sets come first, so that a fault in them does not cost hours.
        tested, test = _embedded(model, tests, scratch) if len(tests) else (np.zeros(0, int), None)
        self.read, embedded = _embedded(model, faces, scratch)
        self.faces, self.tests = Subset(faces, self.read), Subset(tests, tested)
        self.person, kappa = np.unique(self.faces.labels, return_inverse=True)[1], embedded.kappa
        if not self.person.any():
            raise InputError(f"{faces.source} holds one person. Give each person a folder.")
        evidence = label_evidence(embedded.mu, kappa, self.person, model.device)
        self.own, self.other, self.nearest = evidence
        self.disagreement = kappa * (self.other - self.own)
        self.kappa = model.scorer.tempering(kappa)
        self.suspects = np.argsort(-self.disagreement, kind="stable")
        self.poorest = np.argsort(kappa, kind="stable")
        self.doubted = int((self.disagreement > 0).sum())
        self._typical = np.lexsort((-np.nan_to_num(self.own), self.person))
        self._starts = np.unique(self.person[self._typical], return_index=True)[1]
        judge = evidence_by_labels(model.scorer, embedded, self.person)
        rivals = np.where(self.disagreement > 0, self.nearest, -1)
        self.cleaning = Cleaning(
            self.person, kappa, lambda rows: judge(embedded.select(rows)), self.faces.read, rivals
        )
        if test is not None:
            self.cleaning.drop_people_of(judge(test))

    def _example(self, person: int, besides: int = -1) -> int:
        """A person's most typical image, other than ``besides``."""
        start = self._starts[person]
        return int(self._typical[start + (self._typical[start] == besides)])

    def name_of(self, person: int) -> str | None:
        return self.faces.person(self._example(person))

    def table(self) -> Iterator[list[Any]]:
        faces, kappa_rank = self.faces, np.argsort(self.poorest) + 1
        for rank, n in enumerate(self.suspects, 1):
            yield [
                *(faces.name(n), faces.person(n), self.kappa[n], kappa_rank[n], self.own[n]),
                *(self.name_of(self.nearest[n]), self.other[n]),
                *(self.disagreement[n], None if np.isnan(self.own[n]) else rank),
            ]

    def changes(self) -> Iterator[list[Any]]:
        faces, done = self.faces, self.cleaning
        for n in np.flatnonzero(done.reasons).tolist():
            reason, dropped = Reason(done.reasons[n]), done.labels[n] == DROPPED
            named = self.tests.place if reason == Reason.in_test_set else faces.name
            yield [
                *(faces.name(n), faces.person(n), "dropped" if dropped else "relabelled"),
                *(reason.name, None if dropped else self.name_of(done.labels[n])),
                *(named(done.witness[n]), done.ratios[n]),
            ]

    def sheets(self) -> dict[str, Any]:
        doubted = (
            (n, self._example(self.person[n], n), self._example(self.nearest[n]))
            for n in self.suspects[: self.doubted]
        )
        return dict(
            sheet=ranking_sheet(self.faces, self.poorest, self.kappa, doubted, self.disagreement),
            changes_sheet=changes_sheet(self.faces, self.tests, self.cleaning),
        )


def _check_out(out: Path, written: list[Path], sets: list[FaceSet]) -> None:
    targets = [path.resolve() for path in written]
    for faces in sets:
        check_folder(out, faces.source)
        for path in faces.files:
            if any(target.is_relative_to(path.resolve()) for target in targets):
                raise InputError(f"--out {out} would write over {path}. Name another folder.")


def audit(
    model: Models,
    data: Data,
    out: str | Path,
    skip_damaged: bool = False,
    test: Data | Sequence[Data] = (),
) -> dict[str, Any]:
    """Write a labelled set without its copies, its wrong labels and the people of a test set.

    Each label keeps one person, and each person one label. Other images are given to the person
    whom they clearly show, or else dropped. The set itself is not changed.

    Every image is also ranked by low κ, and by ``disagreement``. That is the log-likelihood ratio,
    in nats, of the nearest other person's centre to its own person's: raw κ times the difference
    of the cosines. Centres come from the set's other images, since a classifier may have learnt
    the wrong labels. Someone's only image has none.

    Args:
        model: A checkpoint with a κ, or several to fuse by BEA.
        data: A folder of people, a list file or a pack.
        out: The folder for the cleaned set, the tables and the sheets.
        skip_damaged: Leave out unreadable images.
        test: A set or several, with or without labels, whose people must not be trained on.

    Returns:
        The files and the counts. ``clean`` is a dataset's ``ann_file``, and ``data_root`` the pack
        whose records it names, if it does. ``reasons`` counts the changed images by their reason.
    """
    faces = open_faces(data, skip_damaged=skip_damaged)
    given = [test] if isinstance(test, Data) else test or ()
    tests = {str(n): open_faces(own, skip_damaged=skip_damaged) for n, own in enumerate(given)}
    out = Path(out).expanduser()
    files = {key: out / name for key, name in _OUTPUTS.items()}
    written = [*(out / name for name in FILES), *files.values()]
    _check_out(out, written, [faces, *tests.values()])
    faces.require_labels()
    if not (network := load_model(model).to(get_device())).has_kappa:
        raise InputError(f"{model} has no κ. Run 'mmhyperface fit-kappa' first.")
    with claimed(out.resolve()):
        out.mkdir(exist_ok=True)
        found = _Findings(network, faces, JoinedFaces(tests), out)
        if not len(kept := np.flatnonzero((labels := found.cleaning.labels) != DROPPED)):
            raise InputError(f"Everyone in {faces.source} is in a test set. Give another --test.")
        for path in written:  # Or a killed run could leave a mix of old and new files.
            path.unlink(missing_ok=True)
        write_csv(files["table"], _COLUMNS, found.table())
        write_csv(files["changes"], _CHANGES, found.changes())
        for key, sheet in found.sheets().items():
            write_bytes(files[key], render(sheet), private=True)
        people, numbers = np.unique(labels[kept], return_inverse=True)
        write_csv(files["labels"], ("number", "label"), enumerate(map(found.name_of, people)))
        clean, root = write_selection(out.absolute(), faces, found.read[kept], numbers)
    counts = np.bincount(found.cleaning.reasons, minlength=len(Reason))
    return dict(
        {key: str(path) for key, path in files.items()},
        images=len(found.faces),
        skipped=len(faces) - len(found.faces),
        nearer_another_person=found.doubted,
        clean=str(clean),
        data_root=root and str(root),
        kept=len(kept),
        num_classes=len(people),
        dropped=len(labels) - len(kept),
        relabelled=int((labels != found.person)[kept].sum()),
        reasons={reason.name: int(counts[reason]) for reason in Reason if reason},
    )
