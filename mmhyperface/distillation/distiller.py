"""BEA-KD: an ensemble distilled into one student."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.models.base import FaceModel
from mmhyperface.models.data_preprocessor import labels_of
from mmhyperface.models.heads import MarginHead
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.embedding import FaceEmbedding


class Distiller(FaceModel):
    """A student, and its teacher or that teacher's cache. Its checkpoints hold only the student.

    Attributes:
        origin: What identifies the teacher, whether it is in memory or only cached.
        student_unaligned: It is a finished model that comes from another space.
    """

    student: Recognizer
    teacher: BEATeacher | None

    def __init__(
        self,
        student: dict[str, Any],
        teacher: dict[str, Any],
        cache: dict[str, Any] | None,
        data_preprocessor: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        if cache and (
            not isinstance(cache, dict)
            or not {"path"} <= set(cache) <= {"path", "views", "clean", "pull"}
        ):
            raise InputError(
                f"cache must be dict(path=FOLDER, views=K) or dict(path=FOLDER, clean=True), not "
                f"{cache!r}."
            )
        self.cache = TeacherCache(**cache) if cache else None
        self.member_files = [str(member) for member in teacher.get("members") or ()]
        gone = self.member_files and not any(
            Path(f).expanduser().exists() for f in self.member_files
        )
        if gone and self.cache and self.cache.manifest and not any(self.cache.missing()):
            built, self.origin = None, self.cache.manifest["teacher"]
        else:
            built = build_part(teacher)
            self.origin = self.describe_teacher(built)
        # Outside the module tree, so that DDP, optimisers, train() and checkpoints never see it.
        self.__dict__["teacher"] = built

        student = dict(student, joint=True)
        if data_preprocessor:
            student.setdefault("data_preprocessor", data_preprocessor)
        self.student = build_part(student)
        if student.get("head"):
            self.student.require_head()
        if isinstance(head := self.student.head, MarginHead):
            head.centers_from = head.centers_from or self.member_files[0]
            head.freeze()
        elif head is not None:  # Its centres are its own, and would pull μ out of that space.
            self.student.shield_from_classifier()
        finished = self.student.source is not None
        self.student_unaligned = finished and self.student.space_id != self.origin["space_id"]
        if self.student_unaligned:  # This has the right shape, until ``RecognizerHook`` aligns it.
            self.student.rotate(torch.eye(self.student.dim, self.origin["dim"]), "")
        elif self.student.dim != self.origin["dim"]:
            self.student.resize_embedding(self.origin["dim"])
        self.student.join_space(self.origin["space_id"], taught=True)
        self.flip_test, self.dim = self.student.flip_test, self.student.dim
        self.data_preprocessor = self.student.data_preprocessor

    def describe_teacher(self, teacher: BEATeacher) -> Mapping[str, Any]:
        """Name everything that decides the targets."""
        return teacher.origin()

    @property
    def target_size(self) -> int:
        """The length of a target's vector."""
        return self.student.dim

    def target(self, images: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """Return a vector and a number for each image, as a cache keeps them."""
        raise NotImplementedError

    def stored_target(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the cache keeps of some images."""
        if not (self.cache and self.cache.clean):
            return self.target(images, {})
        mu, kappa = zip(*(self.target(x, {}) for x in (images, images.flip(-1))), strict=True)
        return vmf.fuse(torch.stack(mu, dim=1), torch.stack(kappa, dim=1), "mean")

    def _apply(self, fn: Any, recurse: bool = True) -> "Distiller":
        """Take the teacher along to another device."""
        if self.teacher is not None:
            self.teacher._apply(fn, recurse)
        return super()._apply(fn, recurse)

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        return self.student.embed_once(images)

    def embed_batch(self, images: Tensor, samples: Samples) -> FaceEmbedding:
        return self.student.embed_batch(images, samples)

    def classify(self, images: Tensor, samples: Samples) -> list[Any]:
        return self.student.classify(images, samples)

    @property
    def head(self) -> Any:
        """For mmpretrain's hooks, which change a head's loss or margins."""
        return self.student.head

    def get_layer_depth(self, name: str) -> tuple[int, int]:
        """For mmpretrain's layer-wise decay of the learning rate."""
        student: Any = self.student
        return student.get_layer_depth(name.removeprefix("student."))


@MODELS.register_module()
class BEADistiller(Distiller):
    """Train a student to give an ensemble's (μ, κ). Its checkpoints hold only the student.

    Args:
        student: A ``FaceRecognizer`` with a ``kappa_head``. Without a ``head`` no labels are
            needed. With one, margin softmax on the teachers' classifier is added, by the
            head's ``loss_weight``. Or a ``StockRecognizer``. Its classifier, like any other
            head, learns from the labels to read the embedding, which only the teachers shape.
        teacher: A ``BEATeacher``. If no member has a κ, the target's is the embedding's size,
            and the student's κ learns how well it can follow the teacher on each face.
        loss: Called with the student's μ and κ, then the teacher's, and the labels if it has
            ``takes_labels`` and ``num_classes``; ``VMFKLLoss`` by default.
        cache: ``dict(path=FOLDER, views=K)``. The teachers are run once on K views of each
            image, before the first step, and then leave memory. Once the cache is whole, their
            files may be deleted. With ``clean=True`` in place of ``views``, every view's target
            is the image as it is, fused with its mirror, and the student gets ever new views.
            Then ``pull``, from 0 to 1, moves each target that far to its person's centre. People
            are found by clustering the targets.
        data_preprocessor: An mmpretrain config's, which the Runner passes; it is the student's.
    """

    def __init__(
        self,
        student: dict[str, Any],
        teacher: dict[str, Any],
        loss: dict[str, Any] | None = None,
        cache: dict[str, Any] | None = None,
        data_preprocessor: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(student, teacher, cache, data_preprocessor)
        if not self.student.has_kappa:
            raise InputError("The student has no κ to learn. Give it an RvMFHead as kappa_head.")
        self.distill_loss = build_part(loss or dict(type="VMFKLLoss"), dim=self.dim)

    @property
    def takes_labels(self) -> bool:
        return getattr(self.distill_loss, "takes_labels", False)

    @torch.no_grad()
    def target(self, images: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """Return the teacher's μ and κ, from the batch if it came through the cache."""
        if self.teacher is None:
            return normalize(samples["teacher_mu"].float(), dim=-1), samples["teacher_kappa"]
        mu, kappa, norm = self.teacher.embed_batch(images, samples)
        return mu, torch.full_like(norm, mu.shape[-1]) if kappa is None else kappa

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        target_mu, target_kappa = self.target(images, samples)
        ran = self.student.run(images, "stock" in samples)
        mu, kappa = self.student.loss_inputs(ran.embedding)
        labels = [labels_of(samples)] if self.takes_labels else []
        return {
            "distill.loss_kl": self.distill_loss(mu, kappa, target_mu, target_kappa, *labels),
            "distill.cosine": (mu.detach() * target_mu).sum(dim=-1).mean(),
            "kappa": kappa.detach().mean(),
            **self.student.label_losses(ran, samples),
        }
