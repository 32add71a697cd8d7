"""Fitting a κ head to stored views: the pooled one in closed form, or any other by gradient."""

import tempfile
import uuid
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_world_size
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.utils.data import Dataset

from mmhyperface.inference.views import CLEAN
from mmhyperface.kappa.targets import Targets
from mmhyperface.kappa.views import Block, Views
from mmhyperface.models.base import evaluating
from mmhyperface.models.heads.pooled import PooledRvMFHead
from mmhyperface.models.heads.rvmf import RvMFHead
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.registry import RUNNERS

_RIDGE = 3.0
"""For each statistic, this many imagined views in which it says nothing."""
_BEST_SHARE = 0.1
_BATCH_SIZE = 128


class Regression:
    """Weighted ridge regression on standardised inputs, from sums of a fixed size."""

    def __init__(self, views: Views) -> None:
        first = views.read(np.arange(min(len(views), 32))).features.flatten(0, 1)
        # Sums around a near mean lose no digits.
        self._views, self._shift, size = views, first.mean(dim=0), first.shape[1] + 2
        self._sums, self._count = torch.zeros(size, size), 0

    def add(self, rows: np.ndarray, wanted: Tensor, weights: Tensor) -> None:
        """Take in some images, with a value for each view and a weight for each image."""
        for block in self._views.blocks(rows):
            own, count = np.searchsorted(rows, block.rows), block.norm.numel()
            ends = torch.stack([wanted[own], torch.ones_like(block.norm)], dim=-1)
            table = torch.cat([block.features - self._shift, ends], dim=-1)
            table = (table * weights[own, None, None].sqrt()).flatten(0, 1)
            self._sums.addmm_(table.T, table)
            self._count += count

    @torch.no_grad()
    def solve(self, layer: nn.Linear) -> None:
        moments = self._sums[:-1, :-1] / self._sums[-1, -1]
        mean = self._sums[-1, :-1] / self._sums[-1, -1]
        covariance = moments.addr_(mean, mean, alpha=-1)
        spread = covariance.diagonal()[:-1].clamp(min=0).sqrt()
        # What does not vary, beyond rounding, gets no weight.
        scale = torch.where(spread > 1e-4 * self._shift.abs() + 1e-6, 1 / spread, 0)
        inputs = covariance[:-1, :-1].mul_(scale).mul_(scale[:, None])
        inputs.diagonal().add_(_RIDGE * len(scale) / self._count)
        weight = scale * torch.linalg.solve(inputs, scale * covariance[:-1, -1])
        layer.weight.copy_(weight)
        layer.bias.copy_(mean[-1] - weight @ (mean[:-1] + self._shift))


def fit_pooled(head: PooledRvMFHead, regression: Regression, targets: Targets) -> None:
    """Add some targets to a regression, and set the head by all that it holds."""
    regression.add(targets.rows, (1 - targets.cosines) ** 2, targets.weights)
    regression.solve(head.linear)


def level_off(head: PooledRvMFHead, targets: Targets) -> None:
    head.floor.copy_((1 - targets.cosines[:, :CLEAN].quantile(1 - _BEST_SHARE)) ** 2 / 2)


class _ByCosine(Dataset):
    """Each view, with a target that has the wanted cosine to its μ."""

    metainfo = None  # The Runner warns if there is no such attribute.

    def __init__(self, views: Views, targets: Targets) -> None:
        self.views, self.targets = views, targets

    def __len__(self) -> int:
        return self.targets.cosines.numel()

    def __getitem__(self, number: int) -> list[Tensor]:
        image, view = divmod(number, self.views.count)
        block = self.views.read(self.targets.rows[image : image + 1])
        features, mu, norm = (column[0, view] for column in block[1:])
        return [features, mu, norm, self.targets.cosines[image, view] * mu]


class _HeadOnFeatures(BaseModel):
    def __init__(self, head: RvMFHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, *batch: Tensor, mode: str) -> dict[str, Tensor]:
        features, mu, norm, target = batch
        return dict(loss_kappa=self.head.loss(mu, self.head(features, norm), target))


def train_head(head: RvMFHead, data: Any, sampler: Any, epochs: int, seed: int = 0) -> None:
    """Train on items of a feature map, μ, the norm, and whatever the head's loss compares with."""
    size = max(2, min(_BATCH_SIZE, len(data) // 32) // get_world_size())
    with tempfile.TemporaryDirectory() as folder:
        runner = RUNNERS.get("FaceRunner")(
            model=_HeadOnFeatures(head),
            work_dir=folder,
            train_dataloader=dict(dataset=data, batch_size=size, drop_last=True, sampler=sampler),
            train_cfg=dict(by_epoch=True, max_epochs=epochs),
            optim_wrapper=dict(optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05)),
            param_scheduler=dict(type="OneCycleLR", eta_max=2e-3, pct_start=0.15, by_epoch=False),
            default_hooks=dict(checkpoint=None),
            custom_hooks=[dict(type="ProgressHook", description="Training κ")],
            launcher="pytorch" if get_world_size() > 1 else "none",
            randomness=dict(seed=seed),
            experiment_name=f"fit-kappa_{uuid.uuid4().hex[:6]}",
            default_scope="mmhyperface",
            cfg=dict(quiet=True),
        )
        runner.train()


def fit_by_gradient(head: RvMFHead, views: Views, targets: Targets, epochs: int, seed: int) -> None:
    dim = views.read(targets.rows[:1]).mu.shape[-1]
    head.start_at(likeliest_kappa(float(targets.cosines.mean()), dim))
    sampler = dict(type="DefaultSampler", shuffle=True)
    train_head(head, _ByCosine(views, targets), sampler, epochs, seed)


def predict(head: Any, views: Views, rows: np.ndarray) -> Tensor:
    """Return what a head gives for each view of some images, ``(n, views, …)``."""
    device = next(head.parameters()).device

    def of(block: Block) -> Tensor:
        x, norm = (column.flatten(0, 1).to(device) for column in (block.features, block.norm))
        found = head.kappa_of(x) if isinstance(head, PooledRvMFHead) else head(x, norm)
        return found.cpu().unflatten(0, block.norm.shape)

    with evaluating(head):
        return views.gather(of, rows)
