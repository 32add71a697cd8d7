"""Bayesian ensemble averaging."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.models.base import FaceEmbedding, FaceModel, fuse_embeddings
from mmhyperface.models.loading import load_recognizer
from mmhyperface.models.recognizer import FaceRecognizer
from mmhyperface.registry import MODELS


@MODELS.register_module()
class BEATeacher(FaceModel):
    """An ensemble fused by the product of its members' densities. Always frozen, in eval mode.

    Args:
        members: Checkpoints or ``.onnx`` files, all in one space. Their architectures and
            their preprocessing may differ. One without a κ counts as the mean of the others.
        reduce: ``"mean"`` gives the BEA statistic, ``‖Σ κᵢ μᵢ‖ / n``. ``"sum"`` gives the
            posterior's κ, which overstates the evidence of members that are correlated.
        flip_test: When tested, fuse each image with its mirror.
    """

    def __init__(
        self, members: Sequence[str | Path], reduce: str = "mean", flip_test: bool = True
    ) -> None:
        super().__init__(flip_test)
        if isinstance(members, str | Path) or not members:
            raise InputError(f"members must be a list of checkpoints, not {members!r}.")
        if reduce not in ("mean", "sum"):
            raise InputError(f"reduce must be 'mean' or 'sum', not {reduce!r}.")
        self.paths, self.reduce = [str(member) for member in members], reduce
        loaded = [load_recognizer(path) for path in self.paths]
        self.space_id, self.dim = loaded[0].space_id, loaded[0].dim
        for path, member in zip(self.paths, loaded, strict=True):
            if member.kappa_head is not None and not member.has_kappa:
                raise InputError(f"{path} is a PFE-G model, which BEA cannot fuse. Give it a κ.")
            if member.space_id != self.space_id:
                raise InputError(
                    f"{path} lives in space {member.space_id} and {self.paths[0]} in space "
                    f"{self.space_id}, so their average would be worse than either. Rotate it "
                    f"with 'mmhyperface align {path} --to {self.paths[0]}', or train it against "
                    "the first member's classifier (model.head.centers_from)."
                )
        self.members = nn.ModuleList(loaded)
        self.requires_grad_(False)
        self.is_init = True
        self.train(False)

    def train(self, mode: bool = True) -> "BEATeacher":
        super().train(False)
        return self

    @property
    def recognizers(self) -> Iterable[FaceRecognizer]:
        return cast(Iterable[FaceRecognizer], self.members)

    @property
    def has_kappa(self) -> bool:
        return any(member.has_kappa for member in self.recognizers)

    def identity(self) -> dict[str, Any]:
        weights = digest_weights({}, [sorted(self.origin()["members"]), self.reduce])
        return dict(space_id=self.space_id, weights=weights, dim=self.dim)

    def origin(self) -> dict[str, Any]:
        """Name everything that decides the teacher's output, as plain data."""
        members = [member.identity()["weights"] for member in self.recognizers]
        return dict(members=members, reduce=self.reduce, space_id=self.space_id, dim=self.dim)

    def embed_members(self, images: Tensor) -> list[FaceEmbedding]:
        """Return each member's own embedding."""
        return [member(images) for member in self.members]

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        return fuse_embeddings(self.embed_members(images), self.reduce)


def model_paths(model: str | Path | Sequence[str | Path]) -> list[str]:
    """List the files of one model, or of an ensemble."""
    return [str(model)] if isinstance(model, str | Path) else list(map(str, model))


def load_model(checkpoints: str | Path | Sequence[str | Path]) -> FaceModel:
    """Load one checkpoint as a recogniser, or several as their BEA ensemble."""
    paths = model_paths(checkpoints)
    return load_recognizer(paths[0]) if len(paths) == 1 else BEATeacher(paths)
