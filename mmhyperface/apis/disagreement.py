"""A table of an ensemble's uncertainty about each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from scipy.stats import spearmanr

from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.summary import auroc
from mmhyperface.fusion.disagreement import COLUMNS, member_uncertainty
from mmhyperface.inference.embedding import image_batches, join
from mmhyperface.io.columns import write_csv
from mmhyperface.io.files import check_target
from mmhyperface.models.teacher import BEATeacher, model_paths

# Each measure's sign is fixed, so one that points the wrong way gets an AUROC under 0.5.
_HIGHER_FOR_NON_FACES = dict(epistemic=1, pairwise_kl=1, pairwise_degrees=1, kappa=-1, norm=-1)


def _measure(teacher: BEATeacher, faces: FaceSet, samples: int) -> dict[str, np.ndarray]:
    parts = []
    for read, images in image_batches(faces, range(len(faces)), "Sampling", None, teacher):
        with torch.no_grad():
            members = teacher.embed_members(images.to(teacher.device))
            columns = member_uncertainty(members, teacher.fuse(members), samples)
        parts.append(dict(columns, index=np.array(read)))
    found = join(parts, faces)
    # An image without a label is resampled on its own.
    labels = faces.labels[found["index"]].astype(np.int64)
    units = np.where(labels == UNLABELLED, -1 - found["index"], labels)
    return dict(found, unit=np.unique(units, return_inverse=True)[1])


def _summary(found: dict[str, np.ndarray], faces: FaceSet) -> dict[str, Any]:
    images, medians = len(found["index"]), {key: float(np.median(found[key])) for key in COLUMNS}
    return dict(images=images, skipped=len(faces) - images, medians=medians)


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
    done = dict(_summary(found, faces), out=str(out), members=len(teacher.members), samples=samples)
    both = found["kappa"], found["aleatoric"]
    done["kappa_to_aleatoric"] = float(spearmanr(*both)[0]) if all(map(np.ptp, both)) else None
    if others is not None:
        rest = _measure(teacher, others, samples)
        by = {
            key: auroc(sign * rest[key], sign * found[key], rest["unit"], found["unit"])
            for key, sign in _HIGHER_FOR_NON_FACES.items()
        }
        done["non_faces"] = dict(_summary(rest, others), by=by)
    return done
