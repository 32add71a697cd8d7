"""What comes before a distiller's first step: one space for all, and the teachers' cache."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import DataLoader

from mmhyperface.datasets.access import check_labels, probe, source_of
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.distillation.caching import fill_cache, pulled
from mmhyperface.distillation.distiller import Distiller
from mmhyperface.distillation.ensembling import saved_ensemble
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import POINTS_A_DIMENSION, fewest_points, procrustes
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.structures.batch import Samples

Probe = tuple[Tensor, Samples]


def probed(model: FaceModel, dataset: Any, count: int, clean: bool = False) -> Iterator[Probe]:
    """Yield the images and samples of ``probe``'s batches, as a model takes them."""
    for batch in map(model.data_preprocessor, probe(dataset, count, clean)):
        yield batch["inputs"], batch["data_samples"]


def _directions(embed: Callable[..., Any], batches: Sequence[Probe]) -> Tensor:
    return torch.cat([embed(*batch)[0] for batch in batches])


def _rotation(model: Recognizer, batches: Sequence[Probe], wanted: Tensor) -> Tensor:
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
        moved = ", ".join(teacher.names[number] for number in teacher.unaligned)
        home = teacher.names[teacher.kept]
        runner.logger.info(f"Rotating {moved} into {home}'s space, by {count} images.")
        if count < fewest_points(teacher.dim):
            runner.logger.warning(
                f"{count} images cannot fix a rotation in {teacher.dim} dimensions, so the members "
                "may agree on little else. Give more images, or members that share one space."
            )
        batches = list(probed(teacher, dataset, count))
        wanted = _directions(teacher.members[teacher.kept].embed_batch, batches)
        for member in (teacher.members[number] for number in teacher.unaligned):
            member.rotate(_rotation(member, batches, wanted), teacher.space_id)
        teacher.unaligned = []


def prepare(model: Distiller, loader: DataLoader, resumed: bool) -> None:
    """Check the labels and the teachers, fill their cache, and align a finished student."""
    dataset: Any = loader.dataset
    if getattr(model, "takes_labels", False):
        check_labels(dataset, model.distill_loss.num_classes)
    if model.teacher is not None:
        for batch in probed(model.teacher, dataset, 4, clean=True):
            model.teacher.notice_collapse(*batch)
    if model.cache is not None:
        fill_cache(model, loader)
        dataset.cache, model.teacher = pulled(model.cache), None
    if model.student_unaligned and not resumed:
        student = model.student
        own_size, student.rotation = student.rotation.shape[0], None  # type: ignore[union-attr]
        batches = list(probed(model, dataset, POINTS_A_DIMENSION * own_size))
        student.rotation = _rotation(student, batches, _directions(model.target, batches))
