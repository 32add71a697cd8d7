"""A table of an ensemble's uncertainty about each image."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from scipy.stats import spearmanr

from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.separation import auroc
from mmhyperface.fusion.disagreement import COLUMNS, member_uncertainty
from mmhyperface.inference.embedding import image_batches, join
from mmhyperface.io.columns import write_csv
from mmhyperface.io.files import check_target
from mmhyperface.models.teacher import BEATeacher, model_paths

# The direction is fixed beforehand, so a measure that points the wrong way scores under 0.5.
_HIGHER_FOR_NON_FACES = dict(epistemic=1, pairwise_kl=1, pairwise_degrees=1, kappa=-1, norm=-1)


def _measure(teacher: BEATeacher, faces: FaceSet, samples: int) -> dict[str, np.ndarray]:
    def batches() -> Iterator[dict[str, np.ndarray]]:
        every = range(len(faces))
        for read, images in image_batches(faces, every, "Sampling", None, teacher):
            with torch.no_grad():
                members = teacher.embed_members(images.to(teacher.device))
                found = member_uncertainty(members, teacher.fuse(members), samples)
            yield dict(found, index=np.array(read))

    found = join(batches(), faces)
    # An image without a label is resampled on its own.
    labels = faces.labels[found["index"]].astype(np.int64)
    units = np.where(labels == UNLABELLED, -1 - found["index"], labels)
    return dict(found, unit=np.unique(units, return_inverse=True)[1])


def uncertainty(
    members: Sequence[str | Path],
    data: Data,
    out: str | Path,
    samples: int = 100_000,
    non_faces: Data | None = None,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Write each image's aleatoric and epistemic uncertainty to a CSV file, and return medians.

    Given ``non_faces``, also measure how well each column tells those from the faces.
    """
    members, faces = model_paths(members), open_faces(data, skip_damaged=skip_damaged)
    check_target(out, "a table", *members, *faces.files)
    others = open_faces(non_faces, skip_damaged=skip_damaged) if non_faces else None
    teacher = BEATeacher(members).to(get_device())
    if len(teacher.members) < 2:
        raise InputError("One model cannot disagree with itself. Give two members or more.")
    if not teacher.has_kappa:
        raise InputError(f"None of {members} has a κ. Run 'mmhyperface fit-kappa' on them.")
    found = _measure(teacher, faces, samples)
    names = [faces.name(index) for index in found["index"]]
    write_csv(out, ["name", *COLUMNS], zip(names, *(found[key] for key in COLUMNS), strict=True))
    varies = np.ptp(found["kappa"]) > 0 and np.ptp(found["aleatoric"]) > 0
    done: dict[str, Any] = dict(
        out=str(out),
        images=len(names),
        skipped=len(faces) - len(names),
        members=len(teacher.members),
        samples=samples,
        medians={key: float(np.median(found[key])) for key in COLUMNS},
        kappa_to_aleatoric=float(spearmanr(found["kappa"], found["aleatoric"])[0])
        if varies
        else None,
    )
    if others is not None:
        rest = _measure(teacher, others, samples)
        done["non_faces"] = dict(
            images=len(rest["index"]),
            skipped=len(others) - len(rest["index"]),
            medians={key: float(np.median(rest[key])) for key in COLUMNS},
            by={
                key: auroc(sign * rest[key], sign * found[key], rest["unit"], found["unit"])
                for key, sign in _HIGHER_FOR_NON_FACES.items()
            },
        )
    return done
