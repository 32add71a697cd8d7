"""An ensemble that is one model, and one file."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmhyperface.fusion.rules import USUAL_FUSION, fusion_config, stacked, try_rule
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.models.preprocess import Preprocess
from mmhyperface.models.recognizer import Part, Pass, Recognizer, State
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import Choice
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.identity import Identity

_ROWS_AT_ONCE = 1 << 10


@MODELS.register_module()
class FaceEnsemble(Recognizer):
    """Members in one space, and the rule that fuses them. ``mmhyperface ensemble`` saves one.

    Args:
        members: Recognisers, or their stored settings.
        names: What each is called in tables and messages.
        fusion: The rule's name or config; ``BEAFusion`` by default.
        kappa_head: Replaces the fused κ, and reads the first member's features.
        scorer: As for ``FaceRecognizer``.
        preprocess: Unused, as each member has its own.

    Attributes:
        weights: What each member's κ is multiplied by, before the rule gets it.
        rule_outputs: What the rule gives for fixed inputs, which shows if its code has changed.
    """

    mu_parts = "members", "weights", "fusion"
    classifier_path = None
    members: Any
    weights: Tensor

    def __init__(
        self,
        members: Sequence[Recognizer | Part],
        names: Sequence[str],
        fusion: Choice | None = None,
        kappa_head: Part | None = None,
        scorer: Choice | None = None,
        preprocess: Part | None = None,
    ) -> None:
        super().__init__(False, True, None)
        self.members = nn.ModuleList(
            own if isinstance(own, Recognizer) else build_part({"type": "FaceRecognizer", **own})
            for own in members
        )
        for member in self.members:
            member.set_classifier({})
        stored = [member.record()["model"] for member in self.members]
        self.names = list(names)
        self.parts = dict(type="FaceEnsemble", members=stored, names=self.names)
        self.register_buffer("weights", torch.ones(len(members)))
        self.preprocess, self.head = Preprocess(), None
        self.dim, self.feature_shape = self.members[0].dim, self.members[0].feature_shape
        if (rule := fusion_config(fusion)) != USUAL_FUSION:
            self.parts["fusion"] = rule
        self.fusion = build_part(rule)
        self.rule_outputs = try_rule(self.fusion, len(members), self.dim)
        self._finish(kappa_head, scorer)

    @property
    def has_kappa(self) -> bool:
        return self.kappa_head is not None or any(member.has_kappa for member in self.members)

    @property
    def is_plain(self) -> bool:
        """Whether nothing was done to the fused embedding."""
        return self.rotation is None and self.kappa_head is None

    def identity(self) -> Identity:
        own = super().identity()
        settings = [own["weights"], [member.preprocess.settings for member in self.members]]
        settings += [self.parts["fusion"]] if "fusion" in self.parts else []
        return Identity(**{**own, "weights": digest_weights({}, settings)})

    def make_room(self, state: State, prefix: str = "") -> None:
        for number, member in enumerate(self.members):
            member.make_room(state, f"{prefix}members.{number}.")
        if self.rotation is None:
            self.dim = self.members[0].dim
        super().make_room(state, prefix)

    def set_classifier(self, state: State) -> None:
        """It has none."""

    def run_members(self, images: Tensor, piped: bool = False) -> list[Pass]:
        return [member.run(images, piped) for member in self.members]

    def embed_members(self, images: Tensor, samples: Samples | None = None) -> list[FaceEmbedding]:
        """Return each member's own embedding."""
        return [ran.embedding for ran in self.run_members(images, "stock" in (samples or {}))]

    def fuse(self, members: Sequence[FaceEmbedding]) -> FaceEmbedding:
        """Apply the weights and the rule to the members' embeddings."""
        mu, kappa = stacked(members)
        mu, kappa = self.fusion(mu, kappa * self.weights)
        norm = torch.stack([own.norm for own in members]).mean(dim=0)
        return FaceEmbedding(normalize(mu, dim=-1), kappa if self.has_kappa else None, norm)

    @torch.no_grad()
    def apply_rule(self, mu: Tensor, kappa: Tensor) -> tuple[Tensor, Tensor]:
        """Fuse any rows on the CPU: ``(..., n, d)`` and ``(..., n)``, weighted already."""
        runs = zip(*(own.flatten(0, kappa.ndim - 2).split(_ROWS_AT_ONCE) for own in (mu, kappa)))  # noqa: B905
        parts = [FaceEmbedding(*self.fusion(a.to(self.device), b.to(self.device))) for a, b in runs]
        fused = FaceEmbedding.join(parts).map(lambda own: own.unflatten(0, kappa.shape[:-1]))
        return normalize(fused.mu, dim=-1), fused.kappa

    def run(self, images: Tensor, piped: bool = False) -> Pass:
        passes = self.run_members(images, piped)
        features, fused = passes[0].features, self.fuse([ran.embedding for ran in passes])
        raw = fused.mu * fused.norm[:, None]
        own = fused if self.is_plain else self._embedding(features, raw)
        return Pass(features, raw, own if self.kappa_head else own._replace(kappa=fused.kappa))
