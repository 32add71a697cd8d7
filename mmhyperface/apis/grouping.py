"""Sorting a library of faces by person, without labels."""

import csv
import hashlib
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.device import get_device

from mmhyperface.datasets.sources.every_face import EveryFace
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.datasets.sources.photos import Photos
from mmhyperface.errors import InputError
from mmhyperface.inference.deciding import calibration_of, deciding_scorer
from mmhyperface.inference.embedding import as_embeddings, embed_faces, join, stored_faces
from mmhyperface.io.embeddings import Embeddings, read_embeddings
from mmhyperface.io.files import check_folder, check_target, claimed, write_bytes
from mmhyperface.io.images import decode_image, encode_image
from mmhyperface.io.people_table import PeopleTable, Row, shown
from mmhyperface.io.tables import clean_name
from mmhyperface.models.teacher import Models, load_model, model_paths
from mmhyperface.people.naming import name_people, touched_people
from mmhyperface.progress import tracked
from mmhyperface.scoring.evidence import evidence_of
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.people import MARK, people_page

_COPY = 0.999
# Without a fitted ratio, strangers are measured among the faces, so most pairs must be strangers.
_FEWEST_FACES, _HIGHEST_EVEN = 20, 0.6


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _rows(stored: Embeddings, faces: FaceEmbedding, scorer: Scorer) -> dict[int, Row]:
    """Describe each face by its place in the arrays. One that was given twice counts once."""
    boxes = stored.get("box").round().clip(0).tolist() if "box" in stored else None
    kappas = (
        scorer.tempering(faces.kappa).tolist()
        if "kappa" in stored or "kappa_raw" in stored
        else None
    )
    rows, seen = {}, dict[Any, int]()
    for index, name in enumerate(map(clean_name, stored.names)):
        box = (*map(int, boxes[index]),) if boxes and np.isfinite(boxes[index]).all() else ()
        if (first := seen.setdefault((name, box), index)) == index:
            rows[index] = Row(name, box, kappa=kappas[index] if kappas else None)
        elif faces.mu[first] @ faces.mu[index] < _COPY:
            raise InputError(
                f"{stored.source} has two different faces called {name}. Give each its own name, "
                "or its box."
            )
    return rows


def _sort(table: PeopleTable, rows: list[Row], faces: FaceEmbedding, scorer: Scorer) -> list[Row]:
    """Fill in the people, and return all the rows of the new table."""
    whole = rows + table.take_over(rows)
    evidence = evidence_of(scorer, faces) if scorer.ratio or len(rows) >= _FEWEST_FACES else None
    if evidence is None or (not scorer.ratio and -evidence.offset / evidence.slope > _HIGHEST_EVEN):
        raise InputError(
            "The model has no fitted scorer, and these are too few people to tell what strangers "
            "look like to it. Run 'mmhyperface fit-kappa' on it, and group with the result."
        )
    poor = np.zeros(len(rows), bool)
    if scorer.decision:
        good = scorer.decision.accepts(scorer.tempering(faces.kappa))
        poor = ~(good | np.array([row.corrected for row in rows]))
    if not (free := np.array([bool(row.person) or not row.corrected for row in rows])).all():
        evidence = evidence._replace(vectors=evidence.vectors[free], shares=evidence.shares[free])
    if rows := [row for row, own in zip(rows, free, strict=True) if own]:
        table.last_number = name_people(
            rows, evidence, poor[free], touched_people(whole), table.last_number
        )
    return whole


def _holds(file: Path | None, crop: np.ndarray) -> bool:
    return bool(file and file.is_file() and np.array_equal(decode_image(file.read_bytes()), crop))


def _write_list(path: Path, rows: Sequence[Row], images: FaceSet | None, crops: Path) -> None:
    """List each face that has a person: by its own file, or by a crop that is written for it."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["path", "person"])
    stale, folder = set(crops.glob(f"{'[0-9a-f]' * 16}.png")), path.parent.absolute()
    for index in tracked([n for n, row in enumerate(rows) if row.person], "Listing"):
        file = images.path(index) if images else None
        if images and (rows[index].box or not _holds(file, images.read(index))):
            data = encode_image(images.read(index), ".png")
            crops.mkdir(0o700, parents=True, exist_ok=True)
            write_bytes(file := crops / f"{_digest(data)}.png", data, private=True)
            stale.discard(file)
        if file and (file := file.absolute()).is_relative_to(folder):
            file = file.relative_to(folder)
        writer.writerow([file.as_posix() if file else rows[index].name, shown(rows[index].person)])
    write_bytes(path, os.fsencode(text.getvalue()), private=True)
    for file in stale:
        file.unlink()


def _mark_photos(rows: dict[int, Row], read: Callable[[int], bytes]) -> None:
    digests: dict[str, str] = {}
    for index, row in tracked(rows.items(), "Reading"):
        row.photo = digests[row.name] = digests.get(row.name) or f"p{_digest(read(index))}"


def group(
    model: Models,
    photos: Any,
    out: str | Path,
    list_file: str | Path | None = None,
    detector: str | Path | None = None,
    landmarks: Any = None,
) -> dict[str, Any]:
    """Sort faces by person, into a table with a row a face, and a page beside it.

    If the table exists, its numbers are kept, and so is whatever was typed into it.

    Args:
        model: A checkpoint, best with a κ, or several to fuse by BEA.
        photos: Files, folders, lists or packs: one, or any number. Or one embeddings file.
        out: The ``.csv`` to write or to bring up to date.
        list_file: Also write a labelled list, for training or enrolling. Any crops that it needs
            go into a folder beside it.
        detector: Find every face in photos that are not crops, as for ``FaceInferencer``.
        landmarks: Or align one face in each by these.

    Returns:
        The paths of ``out``, its ``page`` and any ``list``. How many ``faces`` and ``people``
        there are, and how many faces are ``alone``, ``corrected`` or ``skipped``. And how many
        rows are kept although their photos are ``absent``.

    Example:
        >>> group("model.pth", ["2023", "2024"], "people.csv", detector="yunet")["people"]
        41
    """
    out, given = Path(out).expanduser(), photos if isinstance(photos, list | tuple) else [photos]
    listed, page = Path(list_file).expanduser() if list_file else None, out.with_suffix(".html")
    files = [
        own for own in given if isinstance(own, str | Path) and Path(own).suffix.lower() == ".npz"
    ]
    if files and len(given) > 1:
        raise InputError(f"{files[0]} must be given alone. Embed all the photos into one file.")
    source = None if files else photos if isinstance(photos, FaceSet) else Photos(photos)
    inputs = [*model_paths(model), *(files if source is None else source.files)]
    inputs += [landmarks] if isinstance(landmarks, str | Path) else []
    check_target(out, "a table", *inputs, page)
    if page.exists() and (page.is_dir() or MARK not in page.read_bytes()):
        raise InputError(f"The page would replace {page}. Move that, or name another --out.")
    if listed:
        check_target(listed, "a table", *inputs, out, page)
        crops = listed.with_name(f"{listed.stem}_crops")
        for folder in inputs:
            check_folder(crops, Path(folder))
    with claimed(out):
        PeopleTable.read(out)  # A fault in it is reported before the long work.
        network, images = load_model(model), None
        if source is None:
            stored = read_embeddings(files[0])
            if listed and "box" in stored:
                raise InputError(f"A list needs crops, which {files[0]} lacks. Give the photos.")
        else:
            images = open_faces(
                source, landmarks=landmarks, detector=detector, all_faces=bool(detector)
            )
            arrays = join(embed_faces(network.to(get_device()), images), images)
            stored, indices = as_embeddings(network, images, arrays), arrays["index"]
        flip = "flip" not in stored or bool(stored.get("flip"))
        scorer = deciding_scorer(network, calibration_of(network), flip)
        faces = FaceEmbedding.join([*stored_faces(stored, network.identity(), scorer)])
        found, skipped = _rows(stored, faces, scorer), 0
        rows, faces = (
            [*found.values()],
            faces.select([*found]) if len(found) < len(stored) else faces,
        )
        if source is not None and images is not None:
            whole = images.photo if isinstance(images, EveryFace) else source.encoded
            _mark_photos(found, lambda row: whole(int(indices[row])))
            images, skipped = Subset(images, indices[[*found]]), len(images) - len(stored)
        table = PeopleTable.read(out)
        table.write(written := _sort(table, rows, faces, scorer))
        write_bytes(
            page, people_page(rows, out.name, images.read if images else None), private=True
        )
        if listed:
            _write_list(listed, rows, images, crops)
    return dict(
        out=str(out),
        page=str(page),
        list=listed and str(listed),
        faces=len(rows),
        people=len({row.person for row in rows} - {""}),
        alone=sum(not row.person for row in rows),
        corrected=sum(row.corrected for row in rows),
        skipped=skipped,
        absent=len(written) - len(rows),
    )
