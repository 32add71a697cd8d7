"""BEA-KD: an ensemble distilled into one student."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.distillation.centers import Centers
from mmhyperface.errors import InputError
from mmhyperface.fusion.pooling import averaged
from mmhyperface.fusion.rules import USUAL_FUSION
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.models.base import FaceModel
from mmhyperface.models.data_preprocessor import labels_of
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.teacher import BEATeacher, asked_rule
from mmhyperface.parts import build_part
from mmhyperface.parts.contracts import broken, loss_terms, require_forward
from mmhyperface.parts.stored import storable
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.embedding import FaceEmbedding

# The teacher's arguments that ``origin`` already records, or that do not change its targets.
_MEMBERSHIP = "members", "weights", "val", "space", "align", "reduce", "flip_test", "_scope_"


class Distiller(FaceModel):
    """A student, and its teacher or that teacher's cache. Its checkpoints hold only the student.

    Attributes:
        origin: What identifies the teacher, whether it is in memory or only cached.
        student_unaligned: It is a finished model that has to be rotated into the teacher's space.
    """

    student: Recognizer
    teacher: BEATeacher | None

    def __init__(
        self,
        student: dict[str, Any],
        teacher: dict[str, Any],
        cache: dict[str, Any] | None,
        data_preprocessor: dict[str, Any] | None,
        own_space: bool = False,
    ) -> None:
        super().__init__()
        keys = set(cache) if isinstance(cache, dict) else set()
        if cache and not {"path"} <= keys <= {"path", "views", "clean", "pull"}:
            raise InputError(
                f"cache must be dict(path=FOLDER, views=K) or dict(path=FOLDER, clean=True), not "
                f"{cache!r}."
            )
        self.cache = TeacherCache(**{k: cache[k] for k in keys - {"pull"}}) if cache else None
        self.member_files = [str(member) for member in teacher.get("members") or ()]
        present = [Path(file).expanduser().exists() for file in self.member_files]
        gone = present and not any(present)
        if gone and self.cache and self.cache.manifest and not any(self.cache.missing()):
            built, origin = None, self.cache.manifest["teacher"]
        else:
            built = build_part(teacher)
            origin = self.describe_teacher(built)
        self.origin: dict[str, Any] = dict(origin, rule=self.describe_rule(teacher))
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
        finished, self.own_space = self.student.source is not None, own_space
        if own_space and not (finished and self.cache):
            raise InputError(
                "model.own_space needs a FinishedRecognizer as the student, and a cache. Give "
                "those, or set it to False."
            )
        abroad = finished and self.student.space_id != self.origin["space_id"]
        self.student_unaligned = abroad and not own_space
        if self.student_unaligned:  # This has the right shape, until ``RecognizerHook`` aligns it.
            self.student.rotate(torch.eye(self.student.dim, self.origin["dim"]), "")
        elif self.student.dim != self.origin["dim"] and not own_space:
            self.student.resize_embedding(self.origin["dim"])
        # A student in its own space drifts from its start, so it gets a new space_id.
        self.student.join_space("" if own_space else self.origin["space_id"], taught=True)
        self.flip_test, self.dim = self.student.flip_test, self.student.dim
        self.data_preprocessor = self.student.data_preprocessor

    def describe_rule(self, teacher: Mapping[str, Any]) -> dict[str, Any]:
        """Name the teacher's type, its fusion, and any arguments of a user's own type."""
        own = storable({key: value for key, value in teacher.items() if key not in _MEMBERSHIP})
        fusion = asked_rule(teacher.get("fusion"), teacher.get("reduce", "mean")) or USUAL_FUSION
        return dict(own, type=own["type"].rpartition(".")[2], fusion=fusion)

    def describe_teacher(self, teacher: BEATeacher) -> Mapping[str, Any]:
        """Name the members, and how they were joined."""
        return teacher.origin()

    @property
    def target_size(self) -> int:
        """The length of a target's vector."""
        return self.origin["dim"]

    def target(self, images: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """Return a vector and a number for each image, as a cache keeps them."""
        raise NotImplementedError

    def stored_target(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the cache keeps of some images."""
        if not (self.cache and self.cache.clean):
            return self.target(images, {})
        sides = (self.target(side, {}) for side in (images, images.flip(-1)))
        return averaged([FaceEmbedding(*side) for side in sides])[:2]

    def _apply(self, fn: Any, recurse: bool = True) -> "Distiller":
        """Take the teacher along to another device."""
        if self.teacher is not None:
            self.teacher._apply(fn, recurse)
        return super()._apply(fn, recurse)

    @property
    def scorer(self) -> Scorer:  # type: ignore[override]
        return self.student.scorer

    @property
    def has_kappa(self) -> bool:
        return self.student.has_kappa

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
            ``takes_labels`` and ``num_classes``; ``DirectionLoss`` by default. It returns one
            number, or a dictionary of terms, of which those with "loss" in their name are added up.
        cache: ``dict(path=FOLDER, views=K)``. The teachers are run once on K views of each
            image, before the first step, and then leave memory. Once the cache is whole, their
            files may be deleted. With ``clean=True`` in place of ``views``, every view's target
            is the image as it is, fused with its mirror, and the student gets ever new views.
            A ``pull`` may also be given here.
        data_preprocessor: An mmpretrain config's, which the Runner passes; it is the student's.
        pull: From 0 to 1, how far each target is moved to its person's centre. People are the
            labels if the teacher agrees with those, and are otherwise found by grouping its
            embeddings. Without a cache, that takes the teachers one more pass over the data.
        own_space: A finished student takes from the teacher only who is who, and κ. The targets
            are its own first embeddings, pulled to their centres.
    """

    def __init__(
        self,
        student: dict[str, Any],
        teacher: dict[str, Any],
        loss: dict[str, Any] | None = None,
        cache: dict[str, Any] | None = None,
        data_preprocessor: dict[str, Any] | None = None,
        pull: float = 0.8,
        own_space: bool = False,
    ) -> None:
        super().__init__(student, teacher, cache, data_preprocessor, own_space)
        self.pull = (cache or {}).get("pull", pull)
        self.centers: Centers | None = None
        if not 0 <= self.pull <= 1:
            raise InputError(f"pull must be from 0 to 1, not {self.pull}.")
        if not self.student.has_kappa:
            raise InputError("The student has no κ to learn. Give it an RvMFHead as kappa_head.")
        self.distill_loss = build_part(loss or dict(type="DirectionLoss"), dim=self.dim)
        arguments = ["mu", "kappa", "target_mu", "target_kappa", *["labels"] * self.takes_labels]
        require_forward(self.distill_loss, "distillation loss", *arguments)
        if self.takes_labels and not hasattr(self.distill_loss, "num_classes"):
            raise broken(
                self.distill_loss, "distillation loss", "takes labels, so needs num_classes"
            )

    @property
    def takes_labels(self) -> bool:
        return getattr(self.distill_loss, "takes_labels", False)

    @torch.no_grad()
    def target(self, images: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """Return the teacher's μ and κ, from the batch if it came through the cache."""
        if self.teacher is None:
            mu, kappa = normalize(samples["teacher_mu"].float(), dim=-1), samples["teacher_kappa"]
        else:
            mu, kappa, norm = self.teacher.embed_batch(images, samples)
            kappa = torch.full_like(norm, mu.shape[-1]) if kappa is None else kappa
        if self.centers is None:
            return mu, kappa
        # For the same spread of directions, κ grows with the number of dimensions.
        return self.centers.pulled(mu, samples, self.pull), kappa * (self.dim / mu.shape[-1])

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        target_mu, target_kappa = self.target(images, samples)
        ran = self.student.run(images, "stock" in samples)
        mu, kappa = self.student.loss_inputs(ran.embedding)
        labels = [labels_of(samples)] if self.takes_labels else []
        found = self.distill_loss(mu, kappa, target_mu, target_kappa, *labels)
        terms = loss_terms(self.distill_loss, "loss_kl", found)
        # DDP wants a gradient for every weight, also if the loss reads only μ or only κ.
        first = next(name for name in terms if "loss" in name)
        terms[first] = terms[first] + 0 * (mu.sum() + kappa.sum())
        return {
            "distill.cosine": (mu.detach() * target_mu).sum(dim=-1).mean(),
            **{f"distill.{name}": term for name, term in terms.items()},
            "kappa": kappa.detach().mean(),
            **self.student.label_losses(ran, samples),
        }
