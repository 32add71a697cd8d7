"""Bayesian ensemble averaging."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, cast

import torch
from mmengine.dist import broadcast
from torch import Tensor, nn

from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import procrustes
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.models.base import FaceModel
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.loading import load_recognizer
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.registry import MODELS
from mmhyperface.structures.batch import Batch, Samples
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.identity import Identity, Origin


def _kept(paths: Sequence[str], sizes: Sequence[int], space: str | Path | None) -> int:
    if space is None:
        return sizes.index(max(sizes))
    if Path(space).resolve() not in (files := [Path(path).resolve() for path in paths]):
        raise InputError(f"The space of {space} cannot be kept. Name one of {', '.join(paths)}.")
    return files.index(Path(space).resolve())


def _checked(weights: Any, count: int) -> Tensor:
    """Scale the weights to a mean of 1, so that κ keeps its size."""
    listed = isinstance(weights, list | tuple) and len(weights) == count
    if not (listed and all(isinstance(w, Real) and 0 < float(w) < math.inf for w in weights)):
        raise InputError(f"weights must be 'auto' or {count} positive numbers, not {weights!r}.")
    return torch.tensor(weights, dtype=torch.float32) * count / sum(weights)


@MODELS.register_module()
class BEATeacher(FaceModel):
    """An ensemble fused by the product of its members' densities. Always frozen, in eval mode.

    Args:
        members: Checkpoints, ours or mmpretrain's, or ``.onnx`` files; or one saved ensemble.
            Their architectures and their preprocessing may differ. One without a κ counts as the
            mean of the others.
        reduce: ``"mean"`` gives the BEA statistic, ``‖Σ κᵢ μᵢ‖ / n``. ``"sum"`` gives the
            posterior's κ, which overstates the evidence of members that are correlated.
        flip_test: When tested, fuse each image with its mirror.
        align: When distilling, rotate members of other spaces and sizes into one, by the
            training images. ``RecognizerHook`` does so before the first step.
        weights: A number for each member, which multiplies its κ. Or, when distilling,
            ``"auto"``: ``RecognizerHook`` then does all that ``mmhyperface ensemble`` does.
        val: With ``"auto"``, labelled faces to fit the weights on.
        space: The member whose space is kept; by default, the first of the largest size.

    Attributes:
        paths: The members' files or, of a saved ensemble, their names.
        kept: The number of the member whose space is kept.
        unaligned: The numbers of those that have yet to be rotated.
        unfitted: Whether the weights have yet to be found.
    """

    weights: Tensor

    def __init__(
        self,
        members: Sequence[str | Path],
        reduce: str = "mean",
        flip_test: bool = True,
        align: bool = False,
        weights: Sequence[float] | str | None = None,
        val: Data | None = None,
        space: str | Path | None = None,
    ) -> None:
        super().__init__(flip_test)
        if isinstance(members, str | Path) or not members:
            raise InputError(f"members must be a list of checkpoints, not {members!r}.")
        if reduce not in ("mean", "sum"):
            raise InputError(f"reduce must be 'mean' or 'sum', not {reduce!r}.")
        self.paths, self.reduce = [str(member) for member in members], reduce
        loaded = [load_recognizer(path) for path in self.paths]
        identities = [member.identity() for member in loaded]
        self.kept = _kept(self.paths, [member.dim for member in loaded], space)
        space_id, self.dim = identities[self.kept]["space_id"], loaded[self.kept].dim
        digests = [identity["weights"] for identity in identities]
        self._origin = Origin(members=digests, reduce=reduce, space_id=space_id, dim=self.dim)
        self.unaligned = [n for n, own in enumerate(identities) if own["space_id"] != space_id]
        self.unfitted, self.val = weights == "auto", open_faces(val) if val else None
        for path, member in zip(self.paths, loaded, strict=True):
            if member.is_gaussian:
                raise InputError(f"{path} is a PFE-G model, which BEA cannot fuse. Give it a κ.")
        if self.unaligned and not (align or self.unfitted):
            path, home = self.paths[self.unaligned[0]], self.paths[self.kept]
            raise InputError(
                f"{path} lives in space {loaded[self.unaligned[0]].space_id} and {home} in space "
                f"{space_id}, so their average would be worse than either. Join them with "
                f"'mmhyperface ensemble', rotate it with 'mmhyperface align {path} --to {home}', "
                "or train it against the first member's classifier (model.head.centers_from)."
            )
        if self.val is not None and not self.unfitted:
            raise InputError("val serves only to fit the weights. Set weights='auto' too.")
        self.members = nn.ModuleList(loaded)
        self.register_buffer("weights", torch.ones(len(loaded)), persistent=False)
        if self.unfitted:
            self._origin["weights"] = ["auto", self.val and self.val.outline_digest()]
        elif weights is not None:
            self.weights = _checked(weights, len(loaded))
            pairs = zip(digests, self.weights.tolist(), strict=True)
            self._origin["weights"] = sorted(map(list, pairs))
        if len(loaded) == 1 and isinstance(whole := loaded[0], FaceEnsemble) and whole.is_plain:
            self.adopt(whole)
        self.requires_grad_(False)
        self.is_init = True
        self.train(False)

    def adopt(self, ensemble: FaceEnsemble) -> None:
        """Take over a fitted ensemble's members, weights and tempering."""
        self.members = ensemble.members.requires_grad_(False).to(self.device)
        self.weights, self.tempering = ensemble.weights.to(self.device), ensemble.tempering
        self.paths, self.unaligned, self.unfitted = ensemble.names, [], False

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
        settings = [sorted(self._origin["members"]), self.reduce, *self._origin.get("weights", ())]
        weights = digest_weights({}, settings)
        return Identity(space_id=self.space_id, weights=weights, dim=self.dim)

    def origin(self) -> Origin:
        """Name everything that decides the teacher's output, as plain data."""
        return self._origin.copy()

    def align(self, batches: Iterable[Batch]) -> None:
        """Rotate the ``unaligned`` members so that they agree with the kept one on some images."""
        members = list(self.recognizers)
        rows = [
            [member.embed_batch(batch["inputs"], batch["data_samples"]).mu for member in members]
            for batch in batches
        ]
        mu = [torch.cat(column) for column in zip(*rows, strict=True)]
        for number in self.unaligned:
            broadcast(rotation := procrustes(mu[number], mu[self.kept]).contiguous())
            members[number].rotate(rotation, self.space_id)
        self.unaligned = []

    def notice_collapse(self, images: Tensor, samples: Samples | None = None) -> None:
        for member in self.recognizers:
            member.notice_collapse(images, samples)

    def embed_members(self, images: Tensor, samples: Samples | None = None) -> list[FaceEmbedding]:
        """Return each member's own embedding."""
        if self.unaligned or self.unfitted:
            raise InputError(
                "The members have not been aligned or weighted. Add RecognizerHook to the run, or "
                "join them with 'mmhyperface ensemble'."
            )
        return [member.embed_batch(images, samples or {}) for member in self.recognizers]

    def embed_batch(self, images: Tensor, samples: Samples) -> FaceEmbedding:
        return FaceEmbedding.fuse(self.embed_members(images, samples), self.reduce, self.weights)

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        return self.embed_batch(images, {})


def model_paths(model: str | Path | Sequence[str | Path]) -> list[str]:
    """List the files of one model, or of an ensemble."""
    return [str(model)] if isinstance(model, str | Path) else list(map(str, model))


def load_model(checkpoints: str | Path | Sequence[str | Path]) -> FaceModel:
    """Load one checkpoint as a recogniser, or several as their BEA ensemble."""
    paths = model_paths(checkpoints)
    return load_recognizer(paths[0]) if len(paths) == 1 else BEATeacher(paths)
