"""Ways to learn from several teachers. ``configs/baselines`` says how each departs from its paper.

Each takes ``loss_weight``, and all but ``EmbeddingMSE`` a softmax ``temperature``.
``BaselineDistiller`` passes the number of ``teachers`` and the embedding's ``dim``.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor, nn
from torch.nn import functional

from mmhyperface.errors import InputError
from mmhyperface.registry import MODELS

Losses = dict[str, Tensor]


class Lesson(NamedTuple):
    """One batch. All embeddings are unit vectors.

    Attributes:
        mu: The student's, ``(b, d)``.
        heads: Each of its heads', ``(b, h, d)``; without a ``HydraNeck`` it has one.
        teachers: Each teacher's, ``(b, n, d)``.
        classifier: Its rows turn an embedding into logits, ``(classes, d)``.
        labels: ``(b,)``.
        step: The run's step, from 0.
        progress: The share of the run that is done.
    """

    mu: Tensor
    heads: Tensor
    teachers: Tensor
    classifier: Tensor
    labels: Tensor
    step: int
    progress: float

    def random(self) -> np.random.Generator:
        """Draws that every process shares, and that a resumed run repeats."""
        return np.random.default_rng(self.step)


@MODELS.register_module()
class EmbeddingMSE(nn.Module):
    """The squared distance to one teacher's μ, or to the direction of several teachers' mean."""

    def __init__(self, teachers: int, dim: int, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, lesson: Lesson) -> Losses:
        target = functional.normalize(lesson.teachers.mean(dim=1), dim=-1)
        return dict(loss_mse=self.loss_weight * (lesson.mu - target).square().sum(dim=-1).mean())


class _SoftTargets(nn.Module):
    """Hinton's loss, ``T² KL(teacher ‖ student)`` at temperature T, weighted by teacher."""

    def __init__(
        self, teachers: int, dim: int, temperature: float = 4.0, loss_weight: float = 1.0
    ) -> None:
        super().__init__()
        if not temperature > 0:
            raise InputError(f"temperature must be positive, not {temperature}.")
        self.count, self.temperature, self.loss_weight = teachers, temperature, loss_weight

    def soften(self, embeddings: Tensor, lesson: Lesson) -> Tensor:
        """Return log probabilities, ``(..., classes)``."""
        return (embeddings @ lesson.classifier.T / self.temperature).log_softmax(dim=-1)

    def weights(self, lesson: Lesson, teachers: Tensor, student: Tensor) -> Any:
        """Weigh the teachers, ``(n,)`` or ``(b, n)``, given everyone's log probabilities."""
        return [1.0]

    def divergence(self, teachers: Tensor, student: Tensor) -> Tensor:
        terms = teachers.exp() * (teachers - student)
        return self.loss_weight * self.temperature**2 * terms.sum(dim=-1)

    def forward(self, lesson: Lesson) -> Losses:
        teachers, student = (self.soften(x, lesson) for x in (lesson.teachers, lesson.mu[:, None]))
        weights = torch.as_tensor(self.weights(lesson, teachers, student.detach()))
        weights = weights.to(student, non_blocking=True)
        return dict(loss_kd=(weights * self.divergence(teachers, student)).sum(dim=1).mean())


@MODELS.register_module()
class TAKD(_SoftTargets):
    """One link of the chain teacher → assistant → student: each learns from the one before."""

    def __init__(self, teachers: int, dim: int, **settings: float) -> None:
        super().__init__(teachers, dim, **settings)
        if teachers != 1:
            raise InputError(f"TAKD learns from one network, not {teachers}. Use DGKD for more.")


@MODELS.register_module()
class DGKD(_SoftTargets):
    """Learn from the teacher and all larger assistants, ``drop`` of them left out of each step."""

    def __init__(self, teachers: int, dim: int, drop: int = 1, **settings: float) -> None:
        super().__init__(teachers, dim, **settings)
        if not 0 <= drop < teachers:
            raise InputError(f"DGKD has {teachers} teachers, so drop must be less, not {drop}.")
        self.drop = drop

    def weights(self, lesson: Lesson, teachers: Tensor, student: Tensor) -> Any:
        return (lesson.random().permutation(self.count) >= self.drop) / (self.count - self.drop)


@MODELS.register_module()
class EffKD(_SoftTargets):
    """One teacher a step: ``"switched"`` at random, or each ``"in_turn"``."""

    def __init__(self, teachers: int, dim: int, order: str = "switched", **settings: float) -> None:
        super().__init__(teachers, dim, **settings)
        if order not in ("switched", "in_turn"):
            raise InputError(f"order must be 'switched' or 'in_turn', not {order!r}.")
        self.order = order

    def chosen(self, lesson: Lesson) -> int:
        switched = self.order == "switched"
        return int(lesson.random().integers(self.count)) if switched else lesson.step % self.count

    def weights(self, lesson: Lesson, teachers: Tensor, student: Tensor) -> Any:
        return np.arange(self.count) == self.chosen(lesson)


@MODELS.register_module()
class MEAL(EffKD):
    """A random teacher a step, and a discriminator that the student's embedding must fool.

    Args:
        adversarial_weight: Multiplies the discriminator's loss, whose gradient reaches the
            student reversed.
    """

    def __init__(
        self, teachers: int, dim: int, adversarial_weight: float = 0.1, **settings: float
    ) -> None:
        super().__init__(teachers, dim, "switched", **settings)
        self.adversarial_weight = adversarial_weight
        hidden = (layer for _ in range(2) for layer in (nn.Linear(dim, dim), nn.ReLU()))
        self.discriminator = nn.Sequential(*hidden, nn.Linear(dim, 1))

    def forward(self, lesson: Lesson) -> Losses:
        reversed_mu = 2 * lesson.mu.detach() - lesson.mu
        both = torch.stack([lesson.teachers[:, self.chosen(lesson)], reversed_mu])
        # Scaled so that the elements have a variance of 1, as the layers' first weights expect.
        real, fake = self.discriminator(both * both.shape[-1] ** 0.5)
        fooled = functional.softplus(torch.cat([-real, fake])).mean()
        return dict(super().forward(lesson), loss_adversarial=self.adversarial_weight * fooled)


@MODELS.register_module()
class AEKD(_SoftTargets):
    """Weigh the teachers so that the sum of their gradients on the logits is shortest.

    Args:
        tolerance: The most weight that one teacher may have, from ``1 / n``, which gives the
            mean, to 1, which lets no teacher's loss rise.
    """

    def __init__(self, teachers: int, dim: int, tolerance: float = 0.6, **settings: float) -> None:
        super().__init__(teachers, dim, **settings)
        if not 1 / teachers <= tolerance <= 1:
            raise InputError(f"tolerance must lie between 1/{teachers} and 1, not {tolerance}.")
        self.tolerance = tolerance

    def weights(self, lesson: Lesson, teachers: Tensor, student: Tensor) -> Any:
        gradients = (student.exp() - teachers.exp()).transpose(0, 1).flatten(1)
        gram = (gradients @ gradients.T).cpu().double().numpy()
        gram /= gram.trace() or 1
        return scipy.optimize.minimize(
            lambda w: (w @ gram @ w, 2 * gram @ w),
            np.full(self.count, 1 / self.count),
            method="SLSQP",
            jac=True,
            bounds=[(0, self.tolerance)] * self.count,
            constraints=dict(type="eq", fun=lambda w: w.sum() - 1),
            tol=1e-12,
        ).x


@MODELS.register_module()
class CAMKD(_SoftTargets):
    """For each face, trust the teachers whose softmax is nearer its label, and match features.

    Args:
        feature_weight: Multiplies the squared distance from each teacher's embedding to the
            student's, after a linear map of that teacher's own.
    """

    def __init__(
        self, teachers: int, dim: int, feature_weight: float = 1.0, **settings: float
    ) -> None:
        super().__init__(teachers, dim, **settings)
        if teachers < 2:
            raise InputError("CAMKD weighs teachers against each other. Give it two or more.")
        self.feature_weight = feature_weight
        self.maps = nn.Parameter(torch.eye(dim).repeat(teachers, 1, 1))

    def weights(self, lesson: Lesson, teachers: Tensor, student: Any = None) -> Any:
        own = teachers.take_along_dim(lesson.labels[:, None, None], dim=-1).squeeze(-1)
        return (1 - (-own).softmax(dim=1)) / (self.count - 1)

    def forward(self, lesson: Lesson) -> Losses:
        mapped = torch.einsum("bi,nio->bno", lesson.mu, self.maps)
        weights = self.weights(lesson, self.soften(mapped.detach(), lesson))
        distance = (weights * (mapped - lesson.teachers).square().sum(dim=-1)).sum(dim=1).mean()
        return dict(super().forward(lesson), loss_feature=self.feature_weight * distance)


@MODELS.register_module()
class Hydra(_SoftTargets):
    """All heads learn the teachers' mean, and then each learns one teacher.

    Heads that start alike and get the same target stay alike, so the first phase is that of a
    single head, which the second copies.

    Args:
        first_phase: The share of the run that goes to the mean.
    """

    def __init__(
        self, teachers: int, dim: int, first_phase: float = 0.5, **settings: float
    ) -> None:
        super().__init__(teachers, dim, **settings)
        self.first_phase = first_phase

    def forward(self, lesson: Lesson) -> Losses:
        teachers, heads = (self.soften(x, lesson) for x in (lesson.teachers, lesson.heads))
        if lesson.progress < self.first_phase:
            teachers = teachers.logsumexp(dim=1, keepdim=True) - np.log(self.count)
        return dict(loss_kd=self.divergence(teachers, heads).mean())
