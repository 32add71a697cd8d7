"""Bringing a distiller's teachers, and then its student, into one space."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.runner import Runner
from torch import Tensor

from mmhyperface.datasets.access import probe, source_of
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.distillation.distiller import Distiller
from mmhyperface.distillation.ensembling import saved_ensemble
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import POINTS_A_DIMENSION, fewest_points, procrustes
from mmhyperface.models.base import evaluating
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.structures.batch import Batch


def _directions(embed: Callable[..., Any], batches: Sequence[Batch]) -> Tensor:
    return torch.cat([embed(batch["inputs"], batch["data_samples"])[0] for batch in batches])


def _rotation(model: Recognizer, batches: Sequence[Batch], wanted: Tensor) -> Tensor:
    """Return what turns a model's μ nearest to the wanted ones, the same in every process."""
    with evaluating(model):
        rotation = procrustes(_directions(model.embed_batch, batches), wanted).contiguous()
    broadcast(rotation)
    return rotation


@torch.no_grad()
def join_teachers(runner: Runner, model: Distiller) -> None:
    """Do what the teacher's ``align`` or ``weights="auto"`` asks for."""
    teacher, dataset = model.teacher, runner.train_dataloader.dataset
    if teacher is not None and teacher.unfitted:
        if not isinstance(dataset, FaceDataset):
            raise InputError(
                f"weights='auto' needs a FaceDataset, which {source_of(dataset)} is not. Run "
                "'mmhyperface ensemble', and give its file as the only member."
            )
        path = saved_ensemble(teacher, dataset.faces, Path(runner.work_dir))
        runner.logger.info(f"The fitted ensemble is in {path}.")
        teacher.adopt(load_recognizer(path))  # type: ignore[arg-type]
    elif teacher is not None and teacher.unaligned:
        count = min(len(dataset), POINTS_A_DIMENSION * teacher.dim)
        moved, home = (
            ", ".join(teacher.names[n] for n in teacher.unaligned),
            teacher.names[teacher.kept],
        )
        runner.logger.info(f"Rotating {moved} into {home}'s space, by {count} images.")
        if count < fewest_points(teacher.dim):
            runner.logger.warning(
                f"{count} images cannot fix a rotation in {teacher.dim} dimensions, so the members "
                "may agree on little else. Give more images, or members that share one space."
            )
        batches = list(map(teacher.data_preprocessor, probe(dataset, count)))
        wanted = _directions(teacher.members[teacher.kept].embed_batch, batches)
        for member in (teacher.members[number] for number in teacher.unaligned):
            member.rotate(_rotation(member, batches, wanted), teacher.space_id)
        teacher.unaligned = []


def align_student(model: Distiller, dataset: Any) -> None:
    """Rotate a finished student as near to its targets as it gets without learning."""
    student = model.student
    own_size, student.rotation = student.rotation.shape[0], None  # type: ignore[union-attr]
    batches = list(map(model.data_preprocessor, probe(dataset, POINTS_A_DIMENSION * own_size)))
    student.rotation = _rotation(student, batches, _directions(model.target, batches))
