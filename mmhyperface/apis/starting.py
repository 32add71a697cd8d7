"""The whole method on a small set of faces, in one call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.apis.reporting import Report
from mmhyperface.datasets.sources import att
from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet, ImageFiles
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.lists import write_list
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.engine.pipeline import Pipeline
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import image_batches
from mmhyperface.io.files import write_bytes, write_json
from mmhyperface.io.images import encode_image
from mmhyperface.io.logs import read_losses
from mmhyperface.io.shipped import SHIPPED
from mmhyperface.people.pairs import FOLDS
from mmhyperface.progress import say
from mmhyperface.visualization.findings import quickstart_findings
from mmhyperface.visualization.tables import results_tables

_HELD_OUT_SHARE = 0.25
_MOST_HELD_OUT_IMAGES = 2000
_MOST_IMAGES_A_PERSON = 20
_CONDITIONS = dict(clean="The images as they are, in %", mixed="Half of the images damaged, in %")


def hold_out(faces: FaceSet) -> tuple[np.ndarray, np.ndarray]:
    """Split the images by person: about a quarter of the people with two or more are held out."""
    people = faces.people()
    shuffled = (people[i] for i in np.random.default_rng(0).permutation(len(people)))
    candidates = [images[:_MOST_IMAGES_A_PERSON] for images in shuffled if len(images) > 1]
    held: list[np.ndarray] = []
    images = pairs = 0
    for person in candidates[:-2]:
        enough = len(held) >= _HELD_OUT_SHARE * len(candidates) or images >= _MOST_HELD_OUT_IMAGES
        if enough and min(pairs, images * (images - 1) // 2 - pairs) >= FOLDS:
            break
        held.append(person)
        images, pairs = images + len(person), pairs + len(person) * (len(person) - 1) // 2
    if min(pairs, images * (images - 1) // 2 - pairs) < FOLDS:
        raise InputError(
            f"{faces.source} has {len(candidates)} people with two images or more: too few to "
            "train on some and score others. Give each person a folder directly inside it; "
            "four people with four images each is the least."
        )
    test = np.sort(np.concatenate(held))
    return np.flatnonzero(~np.isin(faces.labels, [UNLABELLED, *faces.labels[test]])), test


def _prepare(
    data: str | Path | None, folder: Path, skip_damaged: bool
) -> tuple[FaceSet, np.ndarray, np.ndarray]:
    if data is None:
        data = folder / "att"
        for name, image in att.read_att_faces():
            write_bytes(data / f"{name}.png", encode_image(image, ".png"))
    elif Path(data).resolve() in folder.resolve().parents:
        raise InputError(f"The work folder lies inside {data}. Pass a --work-dir outside it.")
    faces = open_faces(data, check=not skip_damaged)
    if not isinstance(faces, ImageFiles):
        raise InputError(f"The quickstart takes a folder or a list. Train on {data} with a config.")
    labelled = np.flatnonzero(faces.labels != UNLABELLED)
    batches = image_batches(faces, labelled, "Checking images", skip_damaged=skip_damaged)
    damaged = np.setdiff1d(labelled, [index for sound, _ in batches for index in sound])
    if loose := len(faces) - len(labelled):
        say(f"Leaving out {loose} images that are in no person's folder.")
    if len(damaged):
        say(f"Leaving out {len(damaged)} damaged images.")
        faces.labels[damaged] = UNLABELLED
    train, test = hold_out(faces)
    for name, indices in (("train.txt", train), ("test.txt", test)):
        write_list(folder / name, faces, indices)
    return faces, train, test


def quickstart(
    data: str | Path | None = None,
    work_dir: str | Path = "work_dirs/quickstart",
    options: Mapping[str, Any] | None = None,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Run the whole method on a folder of people, or on the AT&T faces; return the results.

    It writes ``student.pth``, ``results.json`` and ``report.html``.
    """
    work_dir = Path(work_dir)
    faces, train, test = _prepare(data, work_dir / "data", skip_damaged)
    split = {
        name: dict(images=len(indices), people=len(np.unique(faces.labels[indices])))
        for name, indices in (("train", train), ("test", test))
    }
    source = att.CREDIT if data is None else Path(data).resolve().name
    say(
        f"{source}: training on {split['train']['people']} people, "
        f"holding out {split['test']['people']}.",
    )
    options = {"data_root": str(work_dir / "data"), **(options or {})}
    pipeline = Pipeline(f"{SHIPPED}bea_kd/pipeline_quickstart.py", work_dir, options)
    results = dict(pipeline.run(), data=dict(source=source, **split))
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
