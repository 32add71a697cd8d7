"""What an ensemble's members disagree on, image by image."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from scipy.stats import spearmanr

from mmhyperface import vmf
from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.separation import auroc
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.inference.embedding import image_batches, join
from mmhyperface.io.columns import write_csv
from mmhyperface.io.files import check_target
from mmhyperface.models import BEATeacher
from mmhyperface.models.teacher import model_paths
from mmhyperface.structures.embedding import FaceEmbedding, fusion_weights

COLUMNS = "kappa", "norm", "aleatoric", "epistemic", "total", "pairwise_kl", "pairwise_degrees"
# The direction is fixed beforehand, so a measure that points the wrong way scores under 0.5.
_HIGHER_FOR_NON_FACES = dict(epistemic=1, pairwise_kl=1, pairwise_degrees=1, kappa=-1, norm=-1)


def member_uncertainty(
    members: Sequence[FaceEmbedding], samples: int, weights: torch.Tensor | None = None
) -> dict[str, np.ndarray]:
    """Return ``COLUMNS`` for a batch; ``kappa`` is the raw BEA statistic."""
    mu, fused = (
        torch.stack([m.mu for m in members], dim=1),
        FaceEmbedding.fuse(members, weights=weights),
    )
    angles = degrees_between(mu[:, :, None], mu[:, None]).sum(dim=(1, 2))
    columns: dict[str, Any] = dict(
        vmf.decompose(mu, fusion_weights(members), samples)._asdict(),
        kappa=fused.kappa,
        norm=fused.norm,
        pairwise_degrees=angles / (len(members) * (len(members) - 1)),
    )
    return {key: columns[key].cpu().numpy() for key in COLUMNS}


def _measure(
    teacher: BEATeacher, faces: FaceSet, samples: int, skip_damaged: bool
) -> dict[str, np.ndarray]:
    def batches() -> Iterator[dict[str, np.ndarray]]:
        every = range(len(faces))
        for read, images in image_batches(faces, every, "Sampling", None, skip_damaged, teacher):
            with torch.no_grad():
                members = teacher.embed_members(images.to(teacher.device))
            yield dict(member_uncertainty(members, samples, teacher.weights), index=np.array(read))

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
    members, faces = model_paths(members), open_faces(data, check=not skip_damaged)
    check_target(out, "a table", *members, *faces.files)
    others = open_faces(non_faces, check=not skip_damaged) if non_faces else None
    teacher = BEATeacher(members).to(get_device())
    if len(teacher.members) < 2:
        raise InputError("One model cannot disagree with itself. Give two members or more.")
    if not teacher.has_kappa:
        raise InputError(f"None of {members} has a κ. Run 'mmhyperface fit-kappa' on them.")
    found = _measure(teacher, faces, samples, skip_damaged)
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
        rest = _measure(teacher, others, samples, skip_damaged)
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
