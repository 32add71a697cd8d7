"""What comes before a distiller's first step: one space for all, the cache, and the people."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_gather_object, broadcast, get_dist_info
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import DataLoader

from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.access import check_labels, probe, source_of
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.distillation.caching import fill_cache
from mmhyperface.distillation.centers import Centers, who_is_who
from mmhyperface.distillation.distiller import BEADistiller, Distiller
from mmhyperface.distillation.ensembling import saved_ensemble
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import POINTS_A_DIMENSION, fewest_points, procrustes
from mmhyperface.models.base import FaceModel, evaluating
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.people import linkage
from mmhyperface.progress import tracked
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.embedding import FaceEmbedding

Probe = tuple[Tensor, Samples]


def probed(model: FaceModel, dataset: Any, which: Any, clean: bool = False) -> Iterator[Probe]:
    """Yield the images and samples of ``probe``'s batches, as a model takes them."""
    for batch in map(model.data_preprocessor, probe(dataset, which, clean)):
        yield batch["inputs"], batch["data_samples"]


def _directions(embed: Callable[..., Any], batches: Iterable[Probe]) -> Tensor:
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
        path, _ = saved_ensemble(teacher, dataset.faces, Path(runner.work_dir))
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


def _centers_of_run(model: BEADistiller, dataset: Any, rows: np.ndarray) -> tuple[Tensor, Centers]:
    ours = isinstance(dataset, FaceDataset)
    if model.cache is not None:
        mu, kappa = (torch.from_numpy(model.cache.rows(rows, field)) for field in ("mu", "kappa"))
        labels = dataset.faces.labels[rows]
    else:
        parts, labelled = [], list[int]()
        for images, samples in probed(model, dataset, rows, clean=True):
            parts.append(FaceEmbedding(*model.target(images, samples)).map(Tensor.cpu))
            labelled += samples["label"].tolist() if "label" in samples else [-1] * len(images)
        (mu, kappa, _), labels = FaceEmbedding.join(parts), np.array(labelled)
    people = who_is_who(mu.float(), kappa.float(), labels, grouping=ours)
    keys = torch.from_numpy(rows if ours else labels.clip(min=0))
    if not model.own_space:
        return keys, Centers.of(mu, kappa, people)
    start = load_recognizer(str(model.student.source)).to(model.device)
    with evaluating(start):
        mu = _directions(start.embed_batch, probed(model, dataset, rows, clean=True)).cpu()
    return keys, Centers.of(mu, kappa, people)._replace(own=mu.half())


def find_centers(model: BEADistiller, dataset: Any) -> Centers:
    """Look for people in the whole set or, if that is too large, in runs that processes share."""
    runs = np.array_split(np.arange(len(dataset)), -(-len(dataset) // linkage.most_faces()))
    rank, world_size = get_dist_info()
    own = [
        _centers_of_run(model, dataset, rows)
        for rows in tracked(runs[rank::world_size], "Finding people", "run")
    ]
    meet()
    shares = all_gather_object(own)
    found = (shares[number % world_size][number // world_size] for number in range(len(runs)))
    tables: Any = Centers.join(*zip(*found, strict=True))
    return Centers._make(None if table is None else table.to(model.device) for table in tables)


def prepare(model: Distiller, loader: DataLoader, resumed: bool) -> None:
    """Check the labels and the teachers, fill their cache, find people, and align the student."""
    dataset: Any = loader.dataset
    if getattr(model, "takes_labels", False):
        check_labels(dataset, model.distill_loss.num_classes)
    if model.teacher is not None:
        for batch in probed(model.teacher, dataset, 4, clean=True):
            model.teacher.notice_collapse(*batch)
    if model.cache is not None:
        fill_cache(model, loader)
        dataset.cache, model.teacher = model.cache, None
    if isinstance(model, BEADistiller) and (model.pull or model.own_space):
        model.centers = model.centers or find_centers(model, dataset)
    if model.student_unaligned and not resumed:
        student = model.student
        own_size, student.rotation = student.rotation.shape[0], None  # type: ignore[union-attr]
        batches = list(probed(model, dataset, POINTS_A_DIMENSION * own_size))
        student.rotation = _rotation(student, batches, _directions(model.target, batches))
