"""What a set of faces holds, and what is wrong with it."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.bins import FaceBin
from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet, NotOneFaceError, spread
from mmhyperface.datasets.sources.folders import FaceFolder
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.datasets.sources.packs import FacePack
from mmhyperface.errors import InputError
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.progress import tracked

_EXAMPLES = 3
_PROBLEMS = dict(
    damaged="images are missing or damaged. Replace them, or pass --skip-damaged",
    no_face="photos show no face or several, and will be left out",
    wrong_size=f"images are not {CROP_SIZE}×{CROP_SIZE}. Run 'crop', or pass --aligned",
    duplicate="images repeat an earlier one of the same person. Remove them",
    conflicting="images repeat one that has another label. Correct the labels",
    unlabelled="images have no label, and serve only to embed, align and distil",
    single_image="people have one image, which gives no same-person pair",
    unused_label="labels have no image, and waste rows of the classifier. Renumber the people",
)


def _check_images(faces: FaceSet, indices: list[int]) -> tuple[dict[str, Any], dict[int, int]]:
    """Return the faulty images by the kind of fault, and the first copy of each repeated one."""
    found: dict[str, list[int]] = defaultdict(list)
    seen, originals = dict[bytes, int](), dict[int, int]()
    for index in tracked(indices, "Checking images"):
        try:
            image = faces.decode(index)
        except InputError as error:
            found["no_face" if isinstance(error, NotOneFaceError) else "damaged"].append(index)
            continue
        if image.shape[:2] != (CROP_SIZE, CROP_SIZE) and not faces.aligned:
            found["wrong_size"].append(index)
        # By its pixels, as a copy may have other metadata or another format.
        first = seen.setdefault(hashlib.sha256(image.tobytes()).digest()[:16], index)
        if first != index:
            same, originals[index] = faces.label(first) == faces.label(index), first
            found["duplicate" if same else "conflicting"].append(index)
    return found, originals


def _places(faces: FaceSet, kind: str, indices: Any, originals: dict[int, int]) -> list[str]:
    """Name every image that the user must mend, and a few of the others."""
    if kind in ("duplicate", "conflicting"):
        return [f"{faces.place(n)} repeats {faces.place(originals[n])}" for n in indices]
    return [faces.place(int(n)) for n in indices[: None if kind == "damaged" else _EXAMPLES]]


def inspect_faces(data: Data, max_images: int = 100_000) -> dict[str, Any]:
    """Count images and people from every label, and decode up to ``max_images`` spread images."""
    faces = open_faces(data, check=False)
    checked = spread(len(faces), max_images)
    found, originals = _check_images(faces, checked)
    found["unlabelled"] = () if faces.question else np.flatnonzero(faces.labels == UNLABELLED)
    people, first, counts = np.unique(faces.labels, return_index=True, return_counts=True)
    labelled = people != UNLABELLED
    people, first, counts = people[labelled], first[labelled], counts[labelled]
    found["single_image"] = first[counts == 1]
    if isinstance(faces, FaceBin):  # It has pairs in place of labels, and pairs share images.
        del found["unlabelled"]
        found.pop("duplicate", None)
    faults = {
        kind: (len(found[kind]), _places(faces, kind, found[kind], originals))
        for kind in _PROBLEMS
        if len(found.get(kind, ()))
    }
    classes, doubts = int(faces.labels.max()) + 1, faces.doubts()
    if faces.question:
        doubts["nested"] = faces.question
    if classes > len(people):
        gaps = np.setdiff1d(np.arange(min(classes, len(people) + _EXAMPLES)), people)[:_EXAMPLES]
        faults["unused_label"] = classes - len(people), [f"label {n}" for n in gaps]
    form = {FaceFolder: "folder", FaceBin: ".bin"}.get(type(faces), "list")
    if isinstance(faces, FacePack):
        form = "headed pack" if faces.headed else "flat pack"
        if (declared := faces.declared_classes) not in (None, classes):
            doubts["class_count"] = (
                f"The pack declares {declared} people, and its labels need {classes}."
            )
    problems = [
        dict(kind=kind, count=count, message=f"{count:,} {_PROBLEMS[kind]}.", examples=examples)
        for kind, (count, examples) in faults.items()
    ]
    problems += [dict(kind=kind, count=1, message=own, examples=[]) for kind, own in doubts.items()]
    per_person = np.percentile(counts, [0, 50, 100]).tolist() if len(counts) else [0, 0, 0]
    return dict(
        source=str(faces.source),
        kind=form,
        images=len(faces),
        identities=len(people),
        num_classes=classes,
        images_per_person=dict(zip(("min", "median", "max"), per_person, strict=True)),
        decoded=len(checked),
        problems=problems,
    )
