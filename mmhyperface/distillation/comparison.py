"""A trained student on people that it never saw: its tempering, and how it compares."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmhyperface import vmf
from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputWarning
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.inference.embedding import faces_a_second, image_batches
from mmhyperface.inference.views import People, embed_shown
from mmhyperface.kappa.fitting import check_spread
from mmhyperface.models import BEATeacher
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.models.complexity import complexity
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.scoring.cosines import score_pairs


def _row(name: str, model: FaceModel, people: People, mu: Tensor, kappa: Tensor | None) -> Any:
    """Measure a model: by MLS if its raw κ is given, or else by cosine."""
    tempered = None if kappa is None else model.temper(kappa.flatten().numpy())
    eer = {
        kind: Roc(score_pairs(pairs, mu.flatten(0, 1).numpy(), tempered), pairs.same).eer()
        for kind, pairs in people.pairs().items()
    }
    images = torch.rand(usual_batch_size(), 3, 112, 112, device=model.device) * 255
    with evaluating(model):
        speed = faces_a_second(lambda x: model.embed_once(x).mu.cpu(), images)
    size, score = complexity(model)["megabytes"], "cosine" if kappa is None else "MLS"
    return dict(name=name, megabytes=size, faces_a_second=speed, score=score, eer=eer)


def _teacher_rows(teacher: BEATeacher, faces: FaceSet, people: People) -> list[Any]:
    members, rows = list(teacher.recognizers), people.rows.tolist()
    own: Any = [embed_shown(member, faces, rows, "Measuring a teacher") for member in members]
    found = [
        _row(Path(path).name, member, people, mu, None)
        for path, member, (mu, _) in zip(teacher.paths, members, own, strict=True)
    ]
    if len(members) > 1:
        mu, kappa = (torch.stack(column, dim=2) for column in zip(*own, strict=True))
        fused = vmf.fuse(mu, kappa * teacher.weights.cpu(), "mean")
        found.append(_row("Ensemble", teacher, people, *fused))
    return found


def temper_and_compare(
    student: Recognizer,
    start: Recognizer | None,
    teacher: BEATeacher,
    faces: FaceSet,
    people: People,
    skip_damaged: bool,
) -> dict[str, Any]:
    """Set the student's tempering, measure every model, and warn of a poor student."""
    batches = image_batches(faces, people.rows, "Reading", None, skip_damaged)
    people = people.select(np.isin(people.rows, [i for read, _ in batches for i in read]))
    rows = (people := people.with_mates()).rows.tolist()
    models = _teacher_rows(teacher, faces, people)
    if start is not None:
        before = embed_shown(start.to(teacher.device), faces, rows, "Measuring the start")
        models.append(_row("Student, before", start, people, *before))
    after: Any = embed_shown(student.to(teacher.device), faces, rows, "Measuring the student")
    check_spread(after[1].numpy(), "Run 'mmhyperface fit-kappa' on the student, which keeps its μ.")
    student.tempering = people.tempering(*after)
    models.append(_row("Student", student, people, *after))
    old, new = (row["eer"] for row in models[-2:])
    if worse := [kind for kind in new if start is not None and new[kind] > old[kind]]:
        changes = ", ".join(f"{old[k]:.2%} to {new[k]:.2%} on {k} faces" for k in worse)
        warnings.warn(
            f"The student is worse than its start: its EER went from {changes}. Keep the start, "
            "or give more faces, better teachers or fewer --epochs.",
            InputWarning,
            stacklevel=1,
        )
    judged = dict(judged_by=people.kind, people=len(np.unique(people.labels)))
    return dict(judged, models=models, worse=worse, tempering=student.tempering)
