"""An ensemble that is one model, and one file."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.models.preprocess import Preprocess
from mmhyperface.models.recognizer import Part, Pass, Recognizer, State
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.identity import Identity


@MODELS.register_module()
class FaceEnsemble(Recognizer):
    """What ``mmhyperface ensemble`` saves: the mean of ``wᵢ κᵢ μᵢ`` over members in one space.

    Args:
        members: Recognisers that have a κ, or their stored settings.
        names: What each is called in tables and messages.
        kappa_head: Replaces the fused κ, and reads the first member's features.
        preprocess: Unused, as each member has its own.

    Attributes:
        weights: What each member's κ is multiplied by.
    """

    mu_parts = "members", "weights"
    classifier_path = None
    members: Any
    weights: Tensor

    def __init__(
        self,
        members: Sequence[Recognizer | Part],
        names: Sequence[str],
        kappa_head: Part | None = None,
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
        self._add_kappa_head(kappa_head)

    @property
    def has_kappa(self) -> bool:
        return True

    @property
    def is_plain(self) -> bool:
        """Whether nothing was done to the fused embedding."""
        return self.rotation is None and self.kappa_head is None

    def identity(self) -> Identity:
        own = super().identity()
        inputs = [member.preprocess.settings for member in self.members]
        return Identity(**{**own, "weights": digest_weights({}, [own["weights"], inputs])})

    def make_room(self, state: State, prefix: str = "") -> None:
        for number, member in enumerate(self.members):
            member.make_room(state, f"{prefix}members.{number}.")
        if self.rotation is None:
            self.dim = self.members[0].dim
        super().make_room(state, prefix)

    def set_classifier(self, state: State) -> None:
        """It has none."""

    def run(self, images: Tensor, piped: bool = False) -> Pass:
        passes = [member.run(images, piped) for member in self.members]
        return self.run_from(passes[0].features, [ran.embedding for ran in passes])

    def run_from(self, features: Tensor, members: Sequence[FaceEmbedding]) -> Pass:
        """Go on from the first member's features and every member's embedding."""
        fused = FaceEmbedding.fuse(members, weights=self.weights)
        own = self._embedding(features, raw := fused.mu * fused.norm[:, None])
        return Pass(features, raw, own if self.kappa_head else own._replace(kappa=fused.kappa))
