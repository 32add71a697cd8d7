"""Distilling from each member's own embedding, as the baselines do."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.logging import MessageHub
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmhyperface.baselines.methods import Hydra, Lesson
from mmhyperface.distillation.distiller import Distiller
from mmhyperface.errors import InputError
from mmhyperface.fusion.rules import USUAL_FUSION
from mmhyperface.models.base import at_least_float32
from mmhyperface.models.data_preprocessor import labels_of
from mmhyperface.models.heads.access import head_loss
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.heads.partial_fc import PartialFCHead
from mmhyperface.models.necks import FCNeck
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS
from mmhyperface.structures.batch import Samples


@MODELS.register_module()
class HydraNeck(nn.Module):
    """An ``FCNeck``, and then one linear head a teacher. The embedding is the heads' mean.

    Args:
        heads: As many as there are teachers. They start alike.
    """

    def __init__(
        self, in_shape: Sequence[int], heads: int, out_channels: int = 512, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.body = FCNeck(in_shape, out_channels, dropout)
        self.heads = nn.Parameter(torch.eye(out_channels).repeat(heads, 1, 1))

    def each(self, features: Tensor) -> Tensor:
        """Return every head's embedding, ``(b, n, d)``."""
        return torch.einsum("bi,nio->bno", self.body(features), self.heads)

    def forward(self, features: Tensor) -> Tensor:
        return self.each(features).mean(dim=1)


@MODELS.register_module()
class BaselineDistiller(Distiller):
    """Train a student without a κ by one of the baseline methods.

    All logits, the student's too, are the scaled cosines to the first member's frozen classifier.

    Args:
        student: A ``FaceRecognizer`` with a ``MarginHead``, whose ``loss_weight`` weighs the
            labels' own loss, and without a ``kappa_head``.
        teacher: A ``BEATeacher``, whose members are the teachers.
        method: ``EmbeddingMSE``, ``TAKD``, ``DGKD``, ``MEAL``, ``AEKD``, ``Hydra``, ``CAMKD`` or
            ``EffKD``.
        cache: As for ``BEADistiller``. It holds each member's μ, so all the methods can share
            one, but not with a ``BEADistiller``.
        data_preprocessor: As for ``BEADistiller``.
    """

    student: Any

    def __init__(
        self,
        student: dict[str, Any],
        teacher: dict[str, Any],
        method: dict[str, Any],
        cache: dict[str, Any] | None = None,
        data_preprocessor: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(student, teacher, cache, data_preprocessor)
        head, self.count = self.student.head, len(self.origin["members"])
        dense = isinstance(head, MarginHead) and not isinstance(head, PartialFCHead)
        if not dense or self.student.kappa_head is not None:
            raise InputError("A baseline's student needs a MarginHead as head, and no kappa_head.")
        if self.cache and self.cache.clean:
            raise InputError("Only a BEADistiller takes a clean cache. Give the cache views.")
        self.method = build_part(method, teachers=self.count, dim=self.student.dim)
        heads = len(self.student.neck.heads) if isinstance(self.student.neck, HydraNeck) else None
        if isinstance(self.method, Hydra) and heads != self.count:
            raise InputError(
                f"Hydra's student needs neck=dict(type='HydraNeck', heads={self.count})."
            )

    def describe_teacher(self, teacher: BEATeacher) -> dict[str, Any]:
        origin = teacher.origin()
        origin.pop("fusion", None)
        return dict(origin, reduce=None, order=origin["members"])

    def describe_rule(self, teacher: Mapping[str, Any]) -> dict[str, Any]:
        return dict(super().describe_rule(teacher), fusion=USUAL_FUSION)  # Nothing is fused.

    @property
    def target_size(self) -> int:
        return self.count * self.student.dim

    @torch.no_grad()
    def target(self, images: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """Return the members' μ end to end, and zeros where a cache keeps κ."""
        if self.teacher is None:
            return samples["teacher_mu"].float(), samples["teacher_kappa"]
        mu = torch.cat([member.mu for member in self.teacher.embed_members(images, samples)], dim=1)
        return mu, mu.new_zeros(len(mu))

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        teachers = normalize(self.target(images, samples)[0].unflatten(1, (self.count, -1)), dim=-1)
        student, labels, hub = self.student, labels_of(samples), MessageHub.get_current_instance()
        head: Any = student.head
        features = student.features_of(images, "stock" in samples)
        if isinstance(student.neck, HydraNeck):
            heads = at_least_float32(student.neck.each(features))
        else:
            heads = student.project(features)[:, None]
        with torch.autocast(images.device.type, enabled=False):
            mu, step = normalize(heads.mean(dim=1), dim=-1), hub.get_info("iter", 0)
            lesson = Lesson(
                mu=mu,
                heads=normalize(heads, dim=-1),
                teachers=teachers,
                classifier=head.scale * normalize(head.weight, dim=-1),
                labels=labels,
                step=step,
                progress=step / hub.get_info("max_iters", 1),
            )
            losses = {f"distill.{name}": value for name, value in self.method(lesson).items()}
        if head.loss_weight:
            losses["loss_margin"] = head_loss(head, heads.mean(dim=1), mu, samples)
        return losses
