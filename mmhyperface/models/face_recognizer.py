"""The recogniser that is put together from parts, and that serves every stage."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmhyperface.compat.memory import fastest_safe_layout
from mmhyperface.models.base import at_least_float32, evaluating
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.necks import PooledNeck
from mmhyperface.models.preprocess import Preprocess
from mmhyperface.models.recognizer import Part, Pass, Recognizer, State, as_map, last_of
from mmhyperface.models.stock_preprocess import normalisation
from mmhyperface.parts import build_part, is_stock
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import Choice


@MODELS.register_module()
class FaceRecognizer(Recognizer):
    """A backbone and a neck that give μ, a classifier that trains it, and a head that gives κ.

    What is trained follows from the parts. With only ``head``, μ is trained by margin softmax.
    With ``kappa_head`` too, only κ is trained, and the rest is frozen, BatchNorm statistics
    included, unless ``joint`` is set.

    Args:
        backbone: Any registered backbone, ours or mmpretrain's. Its last output is used.
        neck: From the feature map to the embedding; ``FCNeck`` with 512 outputs by default. It
            may be one of mmpretrain's, or a list of those.
        head: A ``MarginHead``, one of mmpretrain's heads, or any module that turns ``mu``,
            ``labels`` and, if it takes one, ``norm`` into a loss. Only training needs it.
        kappa_head: An ``RvMFHead``.
        preprocess: ``crop``, ``size``, ``channel_order``, ``mean`` and ``std``.
        joint: Train μ together with κ.
        flip_test: When tested, fuse each image with its mirror.
        data_preprocessor: An mmpretrain config's, which the Runner passes. If it normalises,
            that is the default of ``preprocess``.
        scorer: The name or the config of what the model decides by; by default "llr", given a κ,
            or else the cosine.
    """

    mu_parts = "backbone", "neck"
    classifier_path = "head"
    _gives_vectors = False

    def __init__(
        self,
        backbone: Part,
        neck: Part | list[Part] | None = None,
        head: Part | None = None,
        kappa_head: Part | None = None,
        preprocess: Part | None = None,
        joint: bool = False,
        flip_test: bool = True,
        init_cfg: Any = None,
        data_preprocessor: Part | None = None,
        scorer: Choice | None = None,
    ) -> None:
        super().__init__(joint, flip_test, init_cfg)
        neck = neck or dict(type="FCNeck")
        # Only a training run fills in ``num_classes=None``, and nothing else needs the head.
        if head and head.get("num_classes", 0) is None:
            head = None
        self.parts = copy.deepcopy(dict(backbone=backbone, neck=neck, head=head))
        stock = data_preprocessor or {}
        given = normalisation(stock) if stock.get("mean") else {}
        self.preprocess = Preprocess(**{**given, **(preprocess or {})})
        self.backbone = build_part(backbone)
        self.preprocess.layout = fastest_safe_layout(self.backbone)
        self.feature_shape = getattr(self.backbone, "out_shape", None) or self._probe_backbone()
        self.neck = build_part(neck, in_shape=self.feature_shape)
        self._stock_neck = is_stock(type(self.neck[0] if isinstance(neck, list) else self.neck))
        with evaluating(self.neck):
            self.dim = self.project(torch.zeros(1, *self.feature_shape)).shape[-1]
        self._tapped = bool(getattr(self.backbone, "taps", None))
        if self._tapped:  # The neck gets the graph's embedding, and κ the map that made it.
            self.feature_shape = self.backbone.tap_shape
        self.head = build_part(head, in_channels=self.dim) if head else None
        self._finish(kappa_head, scorer)

    def _probe_backbone(self) -> tuple[int, ...]:
        with evaluating(self.backbone):
            outputs = self.backbone(self.preprocess(self._blank()))
        self._gives_vectors = last_of(outputs).ndim == 2
        return tuple(as_map(outputs).shape[1:])

    def project(self, features: Tensor) -> Tensor:
        """Run the neck; in float32 under mixed precision, as arcface_torch does."""
        if torch.is_autocast_enabled(features.device.type):
            with torch.autocast(features.device.type, enabled=False):
                return self.project(features.float())
        if not self._stock_neck:
            return at_least_float32(self.neck(features))
        given = features.flatten(1) if self._gives_vectors else features.contiguous()
        return at_least_float32(last_of(self.neck((given,))).flatten(1))

    def features_of(self, images: Tensor, piped: bool = False) -> Tensor:
        """Return the last feature map, ``(b, c, h, w)``; tokens count as a map one high."""
        return as_map(self.backbone(self.preprocess(images, piped)))

    def run(self, images: Tensor, piped: bool = False) -> Pass:
        outputs = self.backbone(self.preprocess(images, piped))
        raw = self.project(as_map(outputs))
        features = as_map(outputs[0] if self._tapped else outputs)
        return Pass(features, raw, self._embedding(features, raw))

    def classify(self, images: Tensor, samples: Any) -> list[Any]:
        if not is_stock(type(self.head)):
            return samples["stock"]
        return self.head.predict((self.run(images, True).outputs,), samples["stock"])

    def set_classifier(self, state: State) -> None:
        """Whatever head the centres came from, they become a ``MarginHead``'s, without a copy."""
        tables = [v for v in state.values() if v.ndim == 2 and v.shape[1] == self.dim]
        self.head = self.parts["head"] = None
        if tables and (centers := state.get("head.weight", tables[-1])).shape[1:] == (self.dim,):
            self.parts["head"] = dict(type="MarginHead", num_classes=len(centers))
            with torch.device("meta"):
                self.head = MarginHead(len(centers), self.dim, frozen=True)
            self.head.weight = nn.Parameter(centers, requires_grad=False)

    @torch.no_grad()
    def absorb_rotation(self) -> None:
        """Move a square rotation into a neck that ends in a linear layer, where it is free."""
        turn = self.rotation
        linear = isinstance(self.neck, PooledNeck) and isinstance(self.neck.last, nn.Identity)
        if turn is not None and len(turn) == self.dim and linear:
            self.neck.fc.weight.copy_(turn.T @ self.neck.fc.weight)
            self.neck.fc.bias.copy_(self.neck.fc.bias @ turn)
            self.rotation = None

    def rotate(self, rotation: Tensor, space_id: str) -> None:
        super().rotate(rotation, space_id)
        if self.head is not None:
            self.set_classifier({"head.weight": normalize(self.head.weight, dim=-1) @ rotation})
