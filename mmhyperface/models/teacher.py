"""Bayesian ensemble averaging."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from mmengine.dist import broadcast
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.alignment import procrustes
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.models.base import FaceModel
from mmhyperface.models.loading import load_recognizer
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.registry import MODELS
from mmhyperface.structures.batch import Batch, Samples
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.identity import Identity, Origin


@MODELS.register_module()
class BEATeacher(FaceModel):
    """An ensemble fused by the product of its members' densities. Always frozen, in eval mode.

    Args:
        members: Checkpoints, ours or mmpretrain's, or ``.onnx`` files, all in one space.
            Their architectures and
            their preprocessing may differ. One without a κ counts as the mean of the others.
        reduce: ``"mean"`` gives the BEA statistic, ``‖Σ κᵢ μᵢ‖ / n``. ``"sum"`` gives the
            posterior's κ, which overstates the evidence of members that are correlated.
        flip_test: When tested, fuse each image with its mirror.
        align: When distilling, rotate members of other spaces into the first one's, by the
            training images. ``RecognizerHook`` does so before the first step.
    """

    def __init__(
        self,
        members: Sequence[str | Path],
        reduce: str = "mean",
        flip_test: bool = True,
        align: bool = False,
    ) -> None:
        super().__init__(flip_test)
        if isinstance(members, str | Path) or not members:
            raise InputError(f"members must be a list of checkpoints, not {members!r}.")
        if reduce not in ("mean", "sum"):
            raise InputError(f"reduce must be 'mean' or 'sum', not {reduce!r}.")
        self.paths, self.reduce = [str(member) for member in members], reduce
        loaded = [load_recognizer(path) for path in self.paths]
        identities = [member.identity() for member in loaded]
        space, self.dim = identities[0]["space_id"], loaded[0].dim
        weights = [identity["weights"] for identity in identities]
        self._origin = Origin(members=weights, reduce=reduce, space_id=space, dim=self.dim)
        self.unaligned = [n for n, own in enumerate(identities) if own["space_id"] != space]
        for path, member in zip(self.paths, loaded, strict=True):
            if member.is_gaussian:
                raise InputError(f"{path} is a PFE-G model, which BEA cannot fuse. Give it a κ.")
        for path, member in ((self.paths[n], loaded[n]) for n in self.unaligned):
            if not align:
                raise InputError(
                    f"{path} lives in space {member.space_id} and {self.paths[0]} in space "
                    f"{space}, so their average would be worse than either. Rotate it "
                    f"with 'mmhyperface align {path} --to {self.paths[0]}', or train it against "
                    "the first member's classifier (model.head.centers_from)."
                )
            if member.dim != self.dim:
                raise InputError(
                    f"{path} has {member.dim} dimensions and {self.paths[0]} {self.dim}; no "
                    "rotation joins them. Distil one of them into a student of the other's size."
                )
        self.members = nn.ModuleList(loaded)
        self.requires_grad_(False)
        self.is_init = True
        self.train(False)

    def train(self, mode: bool = True) -> "BEATeacher":
        super().train(False)
        return self

    @property
    def recognizers(self) -> Iterable[Recognizer]:
        return cast(Iterable[Recognizer], self.members)

    @property
    def has_kappa(self) -> bool:
        return any(member.has_kappa for member in self.recognizers)

    def __deepcopy__(self, _: Any) -> "BEATeacher":
        """It never changes, so a copy of its distiller, such as ``EMAHook``'s, can share it."""
        return self

    @property
    def space_id(self) -> str:
        return self._origin["space_id"]

    def identity(self) -> Identity:
        weights = digest_weights({}, [sorted(self._origin["members"]), self.reduce])
        return Identity(space_id=self.space_id, weights=weights, dim=self.dim)

    def origin(self) -> Origin:
        """Name everything that decides the teacher's output, as plain data."""
        return self._origin.copy()

    def align(self, batches: Iterable[Batch]) -> None:
        """Rotate the ``unaligned`` members so that they agree with the first on some images."""
        members, mus = list(self.recognizers), []
        for batch in batches:
            views = (m.embed_batch(batch["inputs"], batch["data_samples"]) for m in members)
            mus.append(torch.stack([view.mu for view in views]))
        mu = torch.cat(mus, dim=1)
        for number in self.unaligned:
            broadcast(rotation := procrustes(mu[number], mu[0]).contiguous())
            members[number].rotate(rotation, self.space_id)
        self.unaligned = []

    def notice_collapse(self, images: Tensor, samples: Samples | None = None) -> None:
        for member in self.recognizers:
            member.notice_collapse(images, samples)

    def embed_members(self, images: Tensor, samples: Samples | None = None) -> list[FaceEmbedding]:
        """Return each member's own embedding."""
        if self.unaligned:
            raise InputError("The members have not been aligned. Add RecognizerHook to the run.")
        return [member.embed_batch(images, samples or {}) for member in self.recognizers]

    def embed_batch(self, images: Tensor, samples: Samples) -> FaceEmbedding:
        return FaceEmbedding.fuse(self.embed_members(images, samples), self.reduce)

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        return self.embed_batch(images, {})


def model_paths(model: str | Path | Sequence[str | Path]) -> list[str]:
    """List the files of one model, or of an ensemble."""
    return [str(model)] if isinstance(model, str | Path) else list(map(str, model))


def load_model(checkpoints: str | Path | Sequence[str | Path]) -> FaceModel:
    """Load one checkpoint as a recogniser, or several as their BEA ensemble."""
    paths = model_paths(checkpoints)
    return load_recognizer(paths[0]) if len(paths) == 1 else BEATeacher(paths)
