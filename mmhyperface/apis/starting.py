"""The whole method on a small set of faces, in one call."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.apis.reporting import Report
from mmhyperface.datasets.sources import att
from mmhyperface.datasets.sources.face_set import FaceSet, ImageFiles
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.lists import write_list
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.engine.pipeline import Pipeline
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import image_batches
from mmhyperface.inference.views import embed_shown
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.io.files import write_bytes, write_json
from mmhyperface.io.images import encode_image
from mmhyperface.io.logs import read_losses
from mmhyperface.io.shipped import SHIPPED
from mmhyperface.models.storage import load_recognizer
from mmhyperface.people.pairs import FOLDS, has_mate
from mmhyperface.people.splitting import People, hold_out
from mmhyperface.progress import say
from mmhyperface.visualization.report import quickstart_findings
from mmhyperface.visualization.tables import results_tables

_HELD_OUT_SHARE = 0.25
_MOST_HELD_OUT_IMAGES = 2000
_MOST_IMAGES_A_PERSON = 20
_CONDITIONS = dict(clean="The images as they are, in %", mixed="Half of the images damaged, in %")


def _split(faces: FaceSet, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hold out a quarter of the people with several images; more, if ten folds need that."""
    labels = faces.labels[usable]
    rows, people = usable[has_mate(labels)], len(np.unique(labels[has_mate(labels)]))
    for fewest in range(2, people - 1):
        held = rows[hold_out(faces.labels[rows], _HELD_OUT_SHARE, _MOST_HELD_OUT_IMAGES, fewest)]
        kept = [own[:_MOST_IMAGES_A_PERSON] for own in Subset(faces, held).people()]
        test, same = np.sort(held[np.concatenate(kept)]), sum(math.comb(len(n), 2) for n in kept)
        if min(same, math.comb(len(test), 2) - same) >= FOLDS:
            return usable[~np.isin(labels, faces.labels[test])], test
    raise InputError(
        f"{faces.source} has {people} people with two images or more: too few to train on some "
        "and score others. Give each person a folder directly inside it; four people with four "
        "images each is the least."
    )


def _as_files(crops: Iterable[tuple[str, np.ndarray]], folder: Path) -> FaceSet:
    for name, image in crops:
        write_bytes(folder / f"{name}.png", encode_image(image, ".png"), private=True)
    return open_faces(folder)


def _prepare(faces: FaceSet | None, folder: Path) -> tuple[FaceSet, np.ndarray, np.ndarray]:
    if faces is None:
        faces = _as_files(att.read_att_faces(), folder / "att")
    elif faces.source.resolve() in folder.resolve().parents:
        raise InputError(
            f"The work folder lies inside {faces.source}. Pass a --work-dir outside it."
        )
    labelled = faces.labelled()
    batches = image_batches(faces, labelled, "Checking images")
    usable = np.array([index for sound, _ in batches for index in sound], dtype=int)
    if loose := len(faces) - len(labelled):
        say(f"Leaving out {loose} images that are in no person's folder.")
    if damaged := len(labelled) - len(usable):
        say(f"Leaving out {damaged} damaged images.")
    if len(usable) and not isinstance(faces, ImageFiles):  # The stages read lists of files.
        crops = ((f"{faces.label(n)}/{n}", faces.read(n)) for n in usable.tolist())  # type: ignore[union-attr]
        files = _as_files(crops, folder / f"crops_{digest_weights({}, faces.digest)}")
        return _prepare(files, folder)
    train, test = _split(faces, usable)
    for name, indices in (("train.txt", train), ("test.txt", test)):
        write_list(folder / name, faces, indices)  # type: ignore[arg-type]
    return faces, train, test


def quickstart(
    data: Data | None = None,
    work_dir: str | Path = "work_dirs/quickstart",
    options: Mapping[str, Any] | None = None,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Run the whole method on labelled faces, or on the AT&T faces; return the results.

    It writes ``student.pth``, ``results.json`` and ``report.html``.
    """
    work_dir = Path(work_dir)
    given = None if data is None else open_faces(data, skip_damaged=skip_damaged, aligned=True)
    faces, train, test = _prepare(given, work_dir / "data")
    split = {
        name: dict(images=len(indices), people=len(np.unique(faces.labels[indices])))
        for name, indices in (("train", train), ("test", test))
    }
    source = att.CREDIT if given is None else given.source.resolve().name
    say(
        f"{source}: training on {split['train']['people']} people, "
        f"holding out {split['test']['people']}.",
    )
    options = {"data_root": str(work_dir / "data"), **(options or {})}
    pipeline = Pipeline(f"{SHIPPED}bea_kd/pipeline_quickstart.py", work_dir, options)
    results = dict(pipeline.run(), data=dict(source=source, **split))
    student = load_recognizer(pipeline.checkpoint("student"))
    kappa = embed_shown(student, faces, People("labels", test, faces.labels[test]), "Rating").kappa
    results["kappa_falls"] = float((kappa[:, 1] < kappa[:, 0]).float().mean())
    results["findings"] = quickstart_findings(results)
    write_json(work_dir / "results.json", results)
    _write_report(pipeline, results, Subset(faces, test))
    return results


def _write_report(pipeline: Pipeline, results: Mapping[str, Any], held_out: FaceSet) -> None:
    members = [str(pipeline.checkpoint(name)) for name in pipeline.stages if "member" in name]
    student, alone = (str(pipeline.checkpoint(name)) for name in ("student", "student_alone"))
    report = Report(
        [student], held_out, members, None, len(held_out), rivals={"the student alone": alone}
    )
    introduction = (
        "Data: {source}. Trained on {train[images]} images of {train[people]} people; scored on "
        "all pairs of {test[images]} images of {test[people]} other people. “The model” is the "
        "distilled student."
    ).format(**results["data"])
    tables = {_CONDITIONS.get(name, name): t for name, t in results_tables(results).items()}
    losses = {
        name: losses
        for name in pipeline.stages
        for losses in read_losses(pipeline.stage_folder(name)).values()
    }
    title = "An ensemble, distilled into one student"
    report.write(pipeline.work_dir, title, introduction, tables, losses, results["findings"])
