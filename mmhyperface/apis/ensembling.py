"""Several finished models as one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.device import get_device

from mmhyperface.compat.distributed import claims_out
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.distillation.ensembling import MOST_IMAGES, fit_ensemble
from mmhyperface.errors import InputError
from mmhyperface.io.files import check_target
from mmhyperface.models.teacher import BEATeacher, model_paths
from mmhyperface.scoring.scorers import Choice


@claims_out
def ensemble(
    models: Sequence[str | Path],
    data: Data,
    out: str | Path,
    val: Data | None = None,
    space: str | Path | None = None,
    max_images: int = MOST_IMAGES,
    skip_damaged: bool = False,
    fusion: Choice | None = None,
) -> dict[str, Any]:
    """Align models of any sizes, give each a κ if it has none, weigh them, and save one model.

    Args:
        models: Checkpoints or ``.onnx`` files.
        data: Faces. Their labels are not used.
        out: The checkpoint to write.
        val: Labelled faces to fit the weights and the scorer on. Without them, people are
            found in ``data`` by clustering.
        space: The member whose space is kept; by default, the first of the largest size.
        max_images: Of a larger set, this many are sampled.
        skip_damaged: Leave out unreadable images of ``data``.
        fusion: A registered rule's name or config; by default, BEA.

    Returns:
        The members' ``weights`` and ``degrees`` from the kept one; what the people were
        ``judged_by``; and ``figures`` on their ``clean`` and ``mixed`` pairs, by cosine.
    """
    paths, faces = model_paths(models), open_faces(data, skip_damaged=skip_damaged)
    check_target(out, "a checkpoint", *paths, *faces.files)
    if len(paths) < 2:
        raise InputError("An ensemble needs two models or more. To give one a κ, run 'fit-kappa'.")
    teacher = BEATeacher(paths, weights="auto", val=val, space=space, fusion=fusion)
    return fit_ensemble(teacher.to(get_device()), faces, Path(out), max_images)[0]
