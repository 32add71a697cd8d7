"""Giving a finished recogniser its κ.

The frozen network runs once, on each image and on a few damaged copies. The κ head then trains
on the stored feature maps, which costs a small share of that.
"""

import tempfile
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.dist import all_gather_object, get_dist_info, get_world_size, is_main_process
from mmengine.model import BaseModel
from torch import Tensor
from torch.utils.data import TensorDataset

from mmhyperface.datasets.degradations import RandomDegrade
from mmhyperface.datasets.sources.face_set import FaceSet, sample_people, shard_rows, spread
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.datasets.transforms import RandomWarp
from mmhyperface.engine import FaceRunner, preparation
from mmhyperface.engine.hooks.progress import ProgressHook
from mmhyperface.engine.inference import image_batches, nothing_read, usual_batch_size
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.evaluation.stats.centers import center_rank, leave_one_out_centers
from mmhyperface.evaluation.stats.gains import confidence_gains, mixed_pairs
from mmhyperface.evaluation.stats.tempering import fit_tempering
from mmhyperface.io.files import check_target
from mmhyperface.models import RvMFHead, load_recognizer
from mmhyperface.models.base import evaluating
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import save_recognizer

VIEWS = 3
_HELD_OUT_SHARE = 0.2
_FEWEST_PEOPLE = 4
_BATCH_SIZE = 128
_LOWEST_SPREAD = 0.05


class Views(NamedTuple):
    """``(n, views, …)``; view 0 is the image itself."""

    features: Tensor
    mu: Tensor
    norm: Tensor


class _Features(TensorDataset):
    metainfo = None  # The Runner warns if there is no such attribute.


class _HeadOnFeatures(BaseModel):
    def __init__(self, head: RvMFHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, *batch: Tensor, mode: str) -> dict[str, Tensor]:
        features, mu, norm, target = batch
        return dict(loss_kappa=self.head.loss(mu, self.head(features.float(), norm), target))


def _misaligned(image: np.ndarray) -> np.ndarray:
    severity = np.random.random()
    return RandomWarp(8 + 22 * severity, 0.08 + 0.2 * severity, 4 + 10 * severity).apply(image)


def _damaged(images: Tensor, indices: list[int]) -> Iterator[Tensor]:
    yield images
    for view, damage in enumerate((RandomDegrade().apply, _misaligned), 1):
        copies = []
        for index, image in zip(indices, images.permute(0, 2, 3, 1).numpy(), strict=True):
            np.random.seed([index, view])
            # Mirroring costs nothing, and doubles the poses seen.
            copies.append(damage(np.ascontiguousarray(image[:, ::-1])))
        yield torch.from_numpy(np.stack(copies)).permute(0, 3, 1, 2)


def run_network(
    model: Recognizer, faces: FaceSet, indices: np.ndarray, skip_damaged: bool
) -> tuple[np.ndarray, Views]:
    """Return the images that could be read, and their views. Processes share the work."""
    own = shard_rows(len(indices), *get_dist_info())
    batches = image_batches(
        faces,
        indices[own.start : own.stop],
        "Running the model",
        usual_batch_size() // VIEWS,
        skip_damaged,
    )
    sound, parts = [], []
    for read, images in batches:
        with evaluating(model):
            views = torch.stack(list(_damaged(images, read)), dim=1).flatten(0, 1)
            features, _, (mu, _, norm) = model.run(views.to(model.device))
        columns = features.to(torch.bfloat16), mu, norm
        parts.append([column.cpu().unflatten(0, (-1, VIEWS)) for column in columns])
        sound += read
    if get_world_size() > 1:
        everyone = all_gather_object((sound, parts))
        sound, parts = ([item for own in everyone for item in own[k]] for k in (0, 1))
    if not parts:
        raise nothing_read(faces)
    return np.array(sound), Views(*(torch.cat(column) for column in zip(*parts, strict=True)))


def train_head(head: RvMFHead, data: Any, sampler: Any, epochs: int, seed: int = 0) -> None:
    """Train on items of a feature map, μ, the norm, and whatever the head's loss compares with."""
    size = max(2, min(_BATCH_SIZE, len(data) // 32) // get_world_size())
    with tempfile.TemporaryDirectory() as folder:
        runner = FaceRunner(
            model=_HeadOnFeatures(head),
            work_dir=folder,
            train_dataloader=dict(dataset=data, batch_size=size, drop_last=True, sampler=sampler),
            train_cfg=dict(by_epoch=True, max_epochs=epochs),
            optim_wrapper=dict(optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05)),
            param_scheduler=dict(type="OneCycleLR", eta_max=2e-3, pct_start=0.15, by_epoch=False),
            default_hooks=dict(checkpoint=None),
            launcher="pytorch" if get_world_size() > 1 else "none",
            randomness=dict(seed=seed),
            experiment_name=f"fit-kappa_{uuid.uuid4().hex[:6]}",
            default_scope="mmhyperface",
            cfg=dict(quiet=True),
        )
        runner.register_hook(ProgressHook("Training κ"), "LOW")
        runner.train()


def fit_to_centers(
    head: RvMFHead, views: Views, centers: Tensor, epochs: int, seed: int = 0
) -> None:
    mu, targets = views.mu.flatten(0, 1), centers.repeat_interleave(VIEWS, dim=0)
    cosines = (mu * targets).sum(dim=-1)
    # A lengthened centre can give a "cosine" above 1, which no κ reaches.
    targets = targets * (0.99 / cosines.clamp(min=0.99))[:, None]
    head.start_at(likeliest_kappa(float(cosines.clamp(max=0.99).mean()), mu.shape[-1]))
    data = _Features(views.features.flatten(0, 1), mu, views.norm.flatten(), targets)
    train_head(head, data, dict(type="DefaultSampler", shuffle=True), epochs, seed)


def predict(head: RvMFHead, features: Tensor, norms: Tensor) -> np.ndarray:
    device = head.log_kappa.weight.device
    with evaluating(head):
        batches = zip(features.split(_BATCH_SIZE), norms.split(_BATCH_SIZE), strict=True)
        parts = [head(x.to(device).float(), n.to(device)) for x, n in batches]
    return torch.cat(parts).cpu().numpy()


def split_people(labels: Tensor, faces: FaceSet) -> tuple[Tensor, Tensor]:
    """Mark the images to hold out, and those to fit on. People follow one another at random."""
    _, person, counts = labels.unique_consecutive(return_inverse=True, return_counts=True)
    usable = (counts > 1).nonzero()[:, 0]  # Skipping may have left some with one image.
    _check_people(len(usable), faces)
    held, fitted = usable.tensor_split([max(2, round(_HELD_OUT_SHARE * len(usable)))])
    return torch.isin(person, held), torch.isin(person, fitted)


def _check_classifier(model: Recognizer, path: str, faces: FaceSet, skip_damaged: bool) -> None:
    remedy = "pass --estimate-centers to fit κ on other people"
    preparation.check_class_count(
        path, model.num_classes, faces.source, faces.label(faces.highest_labelled()) + 1, remedy
    )
    probe = [i for i in spread(len(faces), preparation.PROBE_IMAGES) if faces.label(i) >= 0]
    batches = (
        dict(inputs=images, data_samples=dict(label=torch.tensor([*map(faces.label, read)])))
        for read, images in image_batches(faces, probe, "Checking the centres", None, skip_damaged)
    )
    rank = preparation.own_center_rank(model, batches)
    preparation.check_landing(rank, 0.9, f"their centres in {path}", f"Or {remedy}.")


def _check_people(count: int, faces: FaceSet) -> None:
    if count < _FEWEST_PEOPLE:
        raise InputError(
            f"{faces.source} gives {count} people with two images or more, and fitting κ needs "
            f"{_FEWEST_PEOPLE}; hundreds are better. Give each person a folder, or a label."
        )


def fit_kappa(
    model: str | Path,
    data: Data,
    out: str | Path,
    max_images: int = 20_000,
    epochs: int = 3,
    channels: int = 48,
    estimate_centers: bool = False,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Give a finished recogniser a tempered κ, leaving its μ as it is.

    Args:
        model: A checkpoint or an ``.onnx``.
        data: Labelled faces. A fifth of the people are held out, to temper κ and to measure it.
        out: The checkpoint to write.
        max_images: Of a larger set, this many are sampled by person.
        epochs: Of the κ head.
        channels: Its width.
        estimate_centers: Ignore the model's classifier, which is of other people than these.
        skip_damaged: Leave out unreadable images.
    """
    path, faces = str(model), open_faces(data, check=not skip_damaged)
    check_target(out, path, faces.source)
    network = load_recognizer(path, classifier=True).to(get_device())
    own_centers = network.num_classes and not estimate_centers
    people = sample_people(faces, max_images)
    _check_people(len(people), faces)
    if own_centers:
        _check_classifier(network, path, faces, skip_damaged)
    asked = np.concatenate(people)
    indices, views = run_network(network, faces, asked, skip_damaged)
    labels, skipped = torch.from_numpy(faces.labels[indices]).long(), len(asked) - len(indices)
    held, fitted = split_people(labels, faces)

    if not own_centers:
        centers = leave_one_out_centers(views.mu[fitted, 0], labels[fitted])
        probe = spread(len(centers), preparation.PROBE_IMAGES)
        rank = center_rank(views.mu[fitted, 0][probe], centers[probe], labels[fitted][probe])
        preparation.check_landing(rank, 0.75, f"their people's other images in {faces.source}", "")
    else:
        centers = network.centers_of(
            *(column.to(network.device) for column in (labels[fitted], views.mu[fitted, 0]))
        ).cpu()
    torch.manual_seed(0)
    settings: dict[str, Any] = dict(channels=channels, use_norm=True)
    head = RvMFHead(network.feature_shape, **settings)
    fit_to_centers(head, Views(*(column[fitted] for column in views)), centers, epochs)
    if not is_main_process():
        return {}

    features, mus, norms = (column[held].flatten(0, 1) for column in views)
    kappa, mu, norm = predict(head, features, norms), mus.numpy(), norms.numpy()
    if not np.isfinite(kappa).all():
        raise InputError(f"κ did not come out finite. Are the weights of {path} sound?")
    if (variation := float(np.log(kappa).std())) < _LOWEST_SPREAD:
        warnings.warn(
            f"κ hardly varies ({variation:.1%} around {np.median(kappa):.0f}), so it says little "
            "about a face. Give more images, of more varied quality, or more --epochs.",
            InputWarning,
            stacklevel=1,
        )
    conditions = mixed_pairs(labels[held].numpy(), VIEWS)
    network.tempering = fit_tempering(
        views.mu[held].numpy(), kappa.reshape(-1, VIEWS), labels[held].numpy()
    )
    network.kappa_head, network.parts["kappa_head"] = head, dict(type="RvMFHead", **settings)
    save_recognizer(out, network)
    tempered = network.temper(torch.from_numpy(kappa)).numpy()
    return dict(
        out=str(out),
        centers="classifier" if own_centers else "estimated",
        images=int(fitted.sum()),
        people=len(labels[fitted].unique()),
        held_out_people=len(labels[held].unique()),
        skipped=skipped,
        median_kappa=float(np.median(kappa[::VIEWS])),
        log_kappa_spread=variation,
        tempering=network.tempering,
        eer={n: confidence_gains(p, mu, kappa, tempered, norm) for n, p in conditions.items()},
    )
