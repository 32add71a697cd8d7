"""A trained student beside its teachers and its start, on people that it never saw."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.distillation.ensembling import Seen
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.inference.embedding import faces_a_second
from mmhyperface.inference.views import CLEAN, embed_shown, shown
from mmhyperface.kappa.fitting import check_spread
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.models.complexity import complexity
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.people.splitting import People
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.structures.embedding import FaceEmbedding

_MOST_DEGREES = 75.0
"""A student that is further from its teacher has learnt nothing of it. Chance gives 90."""
_MOST_ERROR_ADDED = 0.15
_TIE = 0.005


def _row(name: str, model: FaceModel, people: People, faces: FaceEmbedding) -> dict[str, Any]:
    """Measure a model by its embeddings of some people's shown views."""
    rows = faces.map(lambda own: own.flatten(0, 1).numpy())

    def errors(scorer: Scorer) -> dict[str, float]:
        return {
            k: Roc(scorer.pairs(own, rows), own.same).eer() for k, own in people.pairs().items()
        }

    images = torch.rand(usual_batch_size(), 3, 112, 112, device=model.device) * 255
    with evaluating(model):
        speed = faces_a_second(lambda x: model.embed_once(x).mu.cpu(), images)
    found = dict(name=name, megabytes=complexity(model)["megabytes"], faces_a_second=speed)
    own = {} if model.scorer.name == "cosine" else errors(model.scorer)
    return dict(found, eer=errors(Cosine()), score=model.scorer.name, eer_by_score=own)


def _fault(student: Any, start: Any, teacher: Any, degrees: float) -> str | None:
    """Say why a student should not be used, by its EERs beside its start's and its teacher's."""
    if not degrees <= _MOST_DEGREES:
        return f"has learnt next to nothing: on new faces it is {degrees:.0f}° from its teacher"
    for kind, error in student.items():
        if start and (
            error > 1.1 * start[kind] + _TIE or sum(student.values()) > sum(start.values()) + _TIE
        ):
            changes = (f"{start[k]:.2%} to {student[k]:.2%} on {k} faces" for k in student)
            return f"is worse than its start: its EER went from {', and '.join(changes)}"
        if not start and error > teacher[kind] + _MOST_ERROR_ADDED:
            return f"has an EER of {error:.0%} on {kind} faces, and its teacher {teacher[kind]:.0%}"
    return None


def judge_student(
    student: Recognizer,
    start: Recognizer | None,
    teacher: BEATeacher,
    faces: FaceSet,
    people: People,
    seen: Seen | None = None,
) -> tuple[dict[str, Any], str | None]:
    """Measure every model, and name any fault for which the student should not be used."""
    if seen is not None and np.isin(people.rows, seen.indices).all():
        own = seen.members(shown(CLEAN + 1), np.searchsorted(seen.indices, people.rows))
    else:
        own = [embed_shown(m, faces, people, "Measuring a teacher") for m in teacher.members]
    models = [
        _row(Path(path).name, member, people, embedded)
        for path, member, embedded in zip(teacher.names, teacher.members, own, strict=True)
    ]
    taught = own[0]
    if len(own) > 1:
        models = [dict(row, eer_by_score={}) for row in models]  # A member has no scorer.
        mu, kappa = (torch.stack([each[column] for each in own], dim=2) for column in (0, 1))
        taught = FaceEmbedding(*teacher.apply_rule(mu, kappa * teacher.weights.cpu()))
        models.append(_row("Ensemble", teacher, people, taught))
    best, before = models[-1]["eer"], None
    if start is not None:
        embedded = embed_shown(start.to(teacher.device), faces, people, "Measuring the start")
        models.append(_row("Student, before", start, people, embedded))
        before = models[-1]["eer"]
    after = embed_shown(student.to(teacher.device), faces, people, "Measuring the student")
    check_spread(
        after.kappa.numpy(), "Run 'mmhyperface fit-kappa' on the student, which keeps its μ."
    )
    models.append(_row("Student", student, people, after))
    degrees = 0 if start else float(degrees_between(after.mu[:, 0], taught.mu[:, 0]).mean())
    found = dict(judged_by=people.kind, people=len(np.unique(people.labels)), models=models)
    found["tempering"] = student.scorer.tempering._asdict()
    return found, _fault(models[-1]["eer"], before, best, degrees)
