"""BEA-KD: an ensemble distilled into one student."""

from typing import Any

import torch
from torch import Tensor

from mmhyperface.errors import InputError
from mmhyperface.models.base import FaceEmbedding, FaceModel, Samples
from mmhyperface.models.recognizer import FaceRecognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.registry import MODELS


@MODELS.register_module()
class BEADistiller(FaceModel):
    """Train a student to give an ensemble's (μ, κ). Its checkpoints hold only the student.

    Args:
        student: A ``FaceRecognizer`` with a ``kappa_head``. Without a ``head`` no labels are
            needed. With one, margin softmax on the teachers' classifier is added, by the
            head's ``loss_weight``.
        teacher: A ``BEATeacher``.
        loss: Called with the student's μ and κ, then the teacher's; ``VMFKLLoss`` by default.
    """

    student: FaceRecognizer
    teacher: BEATeacher

    def __init__(
        self, student: dict[str, Any], teacher: dict[str, Any], loss: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        # Outside the module tree, so that DDP, optimisers, train() and checkpoints never see it.
        self.__dict__["teacher"] = MODELS.build(teacher)
        student = dict(student, joint=True)
        if student.get("head"):
            centers = student["head"].get("centers_from") or self.teacher.paths[0]
            student["head"] = dict(student["head"], centers_from=centers)
        self.student = MODELS.build(student)
        if self.student.kappa_head is None:
            raise InputError("The student has no κ to learn. Give it an RvMFHead as kappa_head.")
        if self.student.dim != self.teacher.dim:
            raise InputError(
                f"The student has {self.student.dim} dimensions and the teachers "
                f"{self.teacher.dim}. Set the student's neck.out_channels to {self.teacher.dim}."
            )
        self.student.inherited_space = self.teacher.space_id
        self.flip_test = self.student.flip_test
        self.distill_loss = MODELS.build(loss or dict(type="VMFKLLoss"))

    def _apply(self, fn: Any, recurse: bool = True) -> "BEADistiller":
        """Take the teacher along to another device."""
        self.teacher._apply(fn, recurse)
        return super()._apply(fn, recurse)

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        return self.student.embed_once(images)

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        with torch.no_grad():
            target = self.teacher.embed_once(images)
        mu, kappa, _ = self.student.embed_once(images)
        assert kappa is not None
        losses = {
            "distill.loss_kl": self.distill_loss(mu, kappa, target.mu, target.kappa),
            "distill.cosine": (mu.detach() * target.mu).sum(dim=-1).mean(),
            "kappa": kappa.detach().mean(),
        }
        if self.student.head is not None and self.student.head.loss_weight:
            losses["loss_margin"] = self.student.head(mu, samples["label"])
        return losses
