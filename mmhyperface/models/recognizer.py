"""The one recogniser that serves every stage."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.compat import fastest_safe_layout
from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import digest_weights, part_of
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.base import FaceEmbedding, FaceModel, Samples, at_least_float32, evaluating
from mmhyperface.models.preprocess import Preprocess
from mmhyperface.registry import MODELS

Part = dict[str, Any]
MU_PARTS = ("backbone", "neck", "rotation")


@MODELS.register_module()
class FaceRecognizer(FaceModel):
    """A backbone and a neck that give μ, a classifier that trains it, and a head that gives κ.

    What is trained follows from the parts. With only ``head``, μ is trained by margin softmax.
    With ``kappa_head`` too, only κ is trained, and the rest is frozen, BatchNorm statistics
    included, unless ``joint`` is set.

    Args:
        backbone: Any registered backbone, ours or mmpretrain's. Its last output is used.
        neck: From the feature map to the embedding; ``FCNeck`` with 512 outputs by default.
        head: A ``MarginHead``. Training needs it; distilling and inference do not.
        kappa_head: An ``RvMFHead``.
        preprocess: ``crop``, ``size``, ``channel_order``, ``mean`` and ``std``.
        joint: Train μ together with κ.
        flip_test: When tested, fuse each image with its mirror.
        init_cfg: MMEngine's initialisation.

    Attributes:
        dim: The embedding's size.
        rotation: ``(d, d)``, applied after the neck, if the model was aligned to another.
    """

    rotation: Tensor | None

    def __init__(
        self,
        backbone: Part,
        neck: Part | None = None,
        head: Part | None = None,
        kappa_head: Part | None = None,
        preprocess: Part | None = None,
        joint: bool = False,
        flip_test: bool = True,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(flip_test, init_cfg)
        neck = neck or dict(type="FCNeck")
        self.parts = copy.deepcopy(
            dict(backbone=backbone, neck=neck, head=head, kappa_head=kappa_head)
        )
        self.joint = joint
        self.inherited_space: str | None = None

        self.preprocess = Preprocess(**(preprocess or {}))
        self.backbone = MODELS.build(backbone)
        self.preprocess.layout = fastest_safe_layout(self.backbone)
        self.feature_shape = getattr(self.backbone, "out_shape", None) or self._probe_backbone()
        shape = dict(in_shape=self.feature_shape)
        self.neck = MODELS.build(neck, default_args=shape)
        with evaluating(self.neck):
            self.dim: int = self.neck(torch.zeros(1, *self.feature_shape)).shape[-1]
        self.head = MODELS.build(head, default_args=dict(in_channels=self.dim)) if head else None
        self.kappa_head = MODELS.build(kappa_head, default_args=shape) if kappa_head else None
        if (
            self.kappa_head
            and not self.has_kappa
            and self.kappa_head.log_kappa.out_features != self.dim
        ):
            raise InputError(f"Set the PFEGHead's out_channels to the embedding's {self.dim}.")
        self.register_buffer("rotation", None)
        if not self.trains_mu:
            self.backbone.requires_grad_(False)
            self.neck.requires_grad_(False)
            if self.head is not None:
                self.head.freeze()
        self.train()

    def _probe_backbone(self) -> tuple[int, ...]:
        with evaluating(self.backbone):
            return tuple(self.extract_features(torch.zeros(1, 3, CROP_SIZE, CROP_SIZE)).shape[1:])

    @property
    def trains_mu(self) -> bool:
        return self.joint or self.kappa_head is None

    @property
    def space_id(self) -> str:
        """Names the space that μ lives in. Only models with the same one can be mixed.

        A model that was loaded, distilled or trained against frozen centres has inherited its
        space. Any other is the only one in its space, which is named after its weights.
        """
        if self.inherited_space is not None:
            return self.inherited_space
        return digest_weights(part_of(self.state_dict(), *MU_PARTS))

    @property
    def has_kappa(self) -> bool:
        return self.kappa_head is not None and getattr(self.kappa_head, "gives_kappa", True)

    def identity(self) -> dict[str, Any]:
        state = part_of(self.state_dict(), *MU_PARTS, "kappa_head")
        weights = digest_weights(state, self.preprocess.settings)
        return dict(space_id=self.space_id, weights=weights, dim=self.dim)

    def train(self, mode: bool = True) -> "FaceRecognizer":
        super().train(mode)
        if not self.trains_mu:
            self.backbone.eval()
            self.neck.eval()
        return self

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the last feature map, ``(b, c, h, w)``; tokens count as a map one high."""
        features = self.backbone(self.preprocess(images))
        while isinstance(features, tuple | list):
            features = features[-1]
        if features.ndim == 2:
            return features[:, :, None, None]
        return features.transpose(1, 2)[:, :, None] if features.ndim == 3 else features

    def embed_features(self, features: Tensor) -> FaceEmbedding:
        """Go on from ``extract_features``."""
        raw = at_least_float32(self.neck(features))
        if self.rotation is not None:
            with torch.autocast(raw.device.type, enabled=False):
                raw = raw @ self.rotation
        norm = raw.detach().norm(dim=-1)
        kappa = None if self.kappa_head is None else self.kappa_head(features, norm)
        return FaceEmbedding(normalize(raw, dim=-1), kappa, norm)

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        return self.embed_features(self.extract_features(images))

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        if self.head is None:
            raise InputError("Training needs class centres. Give the model a MarginHead as head.")
        labels = samples["label"]
        mu, kappa, _ = self.embed_once(images)
        losses = {}
        if self.trains_mu and self.head.loss_weight:
            losses["loss_margin"] = self.head(mu, labels)
        if self.kappa_head is not None and kappa is not None:
            loss = self.kappa_head.loss
            if getattr(loss, "takes_labels", False):
                losses["loss_mls"] = loss(mu, kappa, labels)
            else:
                losses["loss_kl_dirac"] = loss(mu, kappa, self.head.centers(labels))
            losses["kappa"] = kappa.detach().mean()
        if not self.head.frozen:
            self.inherited_space = None
        return losses
