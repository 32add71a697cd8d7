"""Opening a set of faces, whatever form it has."""

import copy
from itertools import islice
from pathlib import Path
from typing import Any

from mmhyperface.datasets.sources.aligned import AlignedFaces
from mmhyperface.datasets.sources.bins import FaceBin, is_bin
from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.every_face import EveryFace
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.folders import FaceFolder
from mmhyperface.datasets.sources.lists import FaceList
from mmhyperface.datasets.sources.packs import FacePack
from mmhyperface.datasets.sources.records import RecordList
from mmhyperface.errors import InputError
from mmhyperface.io.images import is_image_name, refuse_video
from mmhyperface.io.list_columns import Columns
from mmhyperface.io.people import Level
from mmhyperface.io.tables import iter_rows

Data = str | Path | FaceSet
"""A folder of images, a list file, a pack or a ``.bin``; or what ``open_faces`` made of one."""


def open_faces(
    source: Data,
    root: str | Path | None = None,
    check: bool = True,
    landmarks: Any = None,
    columns: Columns = None,
    detector: str | Path | Detector | None = None,
    skip_damaged: bool = False,
    person_level: Level = None,
    aligned: bool = False,
    all_faces: bool = False,
) -> FaceSet:
    """Open a folder of images, a list file, a ``.bin``, or a pack by its ``.rec`` or its folder.

    Every function that takes faces takes the result.

    Args:
        source: What to open.
        root: Where a list's paths start; by default, the list's folder. Or the pack whose
            records it names.
        check: Stop at once if a listed image is missing, not only when it is read.
        landmarks: A file of five points for each image, by which it is aligned as it is read.
        columns: A list's columns of images and of labels, by heading or by number from 1.
        detector: Align other photos by the face that this finds, as for ``FaceInferencer``. A
            photo with no face or with several is left out.
        skip_damaged: Leave out the images that cannot be read.
        person_level: In nested folders, which is the person: 1, 2, ``"1-2"``, or 0 for none.
        aligned: Take images that are not 112×112 for aligned crops, and scale and pad them.
        all_faces: Keep every face that the ``detector`` finds, each under its photo's name. The
            faces of a photo that shows several have no person.
    """
    if all_faces and (landmarks is not None or not detector):
        raise InputError("To keep every face of a photo, give a --detector and no --landmarks.")
    check = check and not skip_damaged
    reading = root, check, columns, person_level
    faces = source if isinstance(source, FaceSet) else _open(source, *reading)
    if skip_damaged or aligned:
        faces = copy.copy(faces) if faces is source else faces  # Do not change the caller's set.
        faces.skip_damaged |= skip_damaged
        faces.aligned |= aligned
    if detector and not isinstance(detector, Detector):
        detector = Detector(detector)
    if all_faces:
        return EveryFace(faces, detector, check)  # type: ignore[arg-type]
    if landmarks is None and not detector:
        return faces
    return AlignedFaces(faces, landmarks, detector or None, check)  # type: ignore[arg-type]


def _open(
    source: str | Path, root: str | Path | None, check: bool, columns: Columns, level: Level
) -> FaceSet:
    source = Path(source).expanduser()
    if (source / "train.rec").is_file():
        source /= "train.rec"
    if source.is_dir():
        return FaceFolder(source, level)
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a folder of images, a list or a .rec.")
    if source.suffix.lower() in (".rec", ".idx"):
        return FacePack(source.with_suffix(".rec") if source.suffix == ".idx" else source)
    if is_bin(source):
        return FaceBin(source)
    refuse_video(source)
    if is_image_name(source.name):
        raise InputError(f"{source} is one image. Give the folder that holds it, or a list file.")
    root = source.parent if root is None else Path(root).expanduser()
    pack = root if root.suffix.lower() == ".rec" else root / "train.rec"
    if pack.is_file() and not any(row.names_a_file for row in islice(iter_rows(source), 1000)):
        return RecordList(source, FacePack(pack), columns)
    return FaceList(source, root, check, columns)
