"""A trained student on people that it never saw: its tempering, and how it compares."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputWarning
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.inference.embedding import faces_a_second
from mmhyperface.inference.views import embed_shown
from mmhyperface.kappa.fitting import check_spread
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.models.complexity import complexity
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.people.splitting import People
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.scoring.tempering import tempering_for
from mmhyperface.structures.embedding import FaceEmbedding


def _row(name: str, model: FaceModel, people: People, faces: FaceEmbedding, scorer: Scorer) -> Any:
    """Measure a model by its embeddings of some people's shown views."""
    rows = faces.map(lambda own: own.flatten(0, 1).numpy())
    eer = {k: Roc(scorer.pairs(own, rows), own.same).eer() for k, own in people.pairs().items()}
    images = torch.rand(usual_batch_size(), 3, 112, 112, device=model.device) * 255
    with evaluating(model):
        speed = faces_a_second(lambda x: model.embed_once(x).mu.cpu(), images)
    size, score = complexity(model)["megabytes"], scorer.name.replace("mls", "MLS")
    return dict(name=name, megabytes=size, faces_a_second=speed, score=score, eer=eer)


def _teacher_rows(teacher: BEATeacher, faces: FaceSet, people: People) -> list[Any]:
    own = [embed_shown(member, faces, people, "Measuring a teacher") for member in teacher.members]
    found = [
        _row(Path(path).name, member, people, embedded, build_scorer("cosine"))
        for path, member, embedded in zip(teacher.names, teacher.members, own, strict=True)
    ]
    if len(own) > 1:
        mu, kappa = (torch.stack([each[column] for each in own], dim=2) for column in (0, 1))
        fused = FaceEmbedding(*teacher.apply_rule(mu, kappa * teacher.weights.cpu()))
        found.append(_row("Ensemble", teacher, people, fused, teacher.scorer))
    return found


def temper_and_compare(
    student: Recognizer,
    start: Recognizer | None,
    teacher: BEATeacher,
    faces: FaceSet,
    people: People,
) -> dict[str, Any]:
    """Set the student's tempering, measure every model, and warn of a poor student."""
    models = _teacher_rows(teacher, faces, people)
    if start is not None:
        before = embed_shown(start.to(teacher.device), faces, people, "Measuring the start")
        models.append(_row("Student, before", start, people, before, start.scorer))
    after = embed_shown(student.to(teacher.device), faces, people, "Measuring the student")
    check_spread(
        after.kappa.numpy(), "Run 'mmhyperface fit-kappa' on the student, which keeps its μ."
    )
    student.set_tempering(tempering_for(people, after.mu, after.kappa))
    models.append(_row("Student", student, people, after, student.scorer))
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
    return dict(judged, models=models, worse=worse, tempering=student.scorer.tempering._asdict())
