"""An ensemble that is named by its members' files."""

import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError
from mmhyperface.fusion.rules import USUAL_FUSION, fusion_config
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.recognizer import Pass, Recognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import Choice
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.identity import Identity

Models = str | Path | Sequence[str | Path]
"""A model's file; or several, which are fused."""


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


def asked_rule(fusion: Choice | None, reduce: str = "mean") -> dict[str, Any] | None:
    """Return the config of the rule that a teacher's arguments ask for, if they ask for one."""
    if reduce == "mean":
        return None if fusion is None else fusion_config(fusion)
    if fusion_config(fusion) != USUAL_FUSION:
        raise InputError("reduce belongs to the default rule. Leave it out, or leave out fusion.")
    return dict(USUAL_FUSION, reduce=reduce)


@MODELS.register_module()
class BEATeacher(FaceEnsemble):
    """Several finished models as one, by default fused by BEA. Always frozen, in eval mode.

    Args:
        members: Checkpoints, ours or mmpretrain's, or ``.onnx`` files; or one saved ensemble.
            Their architectures and their preprocessing may differ. One without a κ counts as the
            mean of the others.
        reduce: That of the default ``BEAFusion``.
        flip_test: When tested, fuse each image with its mirror.
        align: When distilling, rotate members of other spaces and sizes into one, by the
            training images. ``RecognizerHook`` does so before the first step.
        weights: A number for each member, which multiplies its κ. Or, when distilling,
            ``"auto"``: ``RecognizerHook`` then does all that ``mmhyperface ensemble`` does.
        val: With ``"auto"``, labelled faces to fit the weights on.
        space: The member whose space is kept; by default, the first of the largest size.
        fusion: A registered rule, in place of ``BEAFusion`` or of a saved ensemble's own.

    Attributes:
        kept: The number of the member whose space is kept.
        unaligned: The numbers of those that have yet to be rotated.
        unfitted: Whether the weights have yet to be found.
    """

    def __init__(
        self,
        members: Sequence[str | Path],
        reduce: str = "mean",
        flip_test: bool = True,
        align: bool = False,
        weights: Sequence[float] | str | None = None,
        val: Data | None = None,
        space: str | Path | None = None,
        fusion: Choice | None = None,
    ) -> None:
        if isinstance(members, str | Path) or not members:
            raise InputError(f"members must be a list of checkpoints, not {members!r}.")
        paths, rule = [str(member) for member in members], asked_rule(fusion, reduce)
        loaded: list[Any] = [load_recognizer(path) for path in paths]
        identities = [member.identity() for member in loaded]
        kept = _kept(paths, [member.dim for member in loaded], space)
        space_id, unfitted = identities[kept]["space_id"], weights == "auto"
        unaligned = [n for n, own in enumerate(identities) if own["space_id"] != space_id]
        for path, member in zip(paths, loaded, strict=True):
            if member.is_gaussian:
                raise InputError(f"{path} is a PFE-G model, which BEA cannot fuse. Give it a κ.")
        if unaligned and not (align or unfitted):
            path, home = paths[unaligned[0]], paths[kept]
            raise InputError(
                f"{path} lives in space {loaded[unaligned[0]].space_id} and {home} in space "
                f"{space_id}, so their average would be worse than either. Join them with "
                f"'mmhyperface ensemble', rotate it with 'mmhyperface align {path} --to {home}', "
                "or train it against the first member's classifier (model.head.centers_from)."
            )
        if val and not unfitted:
            raise InputError("val serves only to fit the weights. Set weights='auto' too.")
        whole = len(loaded) == 1 and isinstance(loaded[0], FaceEnsemble) and loaded[0].is_plain
        super().__init__(loaded[0].members if whole else loaded, paths, rule)
        self.join_space(space_id)
        self.flip_test, self.dim, self._rule = flip_test, loaded[kept].dim, rule
        self.kept, self.unaligned, self.unfitted = kept, unaligned, unfitted
        self.val = open_faces(val) if val else None
        digests = [identity["weights"] for identity in identities]
        self._origin: dict[str, Any] = dict(
            members=digests, reduce=reduce, space_id=space_id, dim=self.dim
        )
        if unfitted:
            self._origin["weights"] = ["auto", self.val and self.val.digest]
        elif weights is not None:
            self.weights = _checked(weights, len(loaded))
            pairs = zip(digests, self.weights.tolist(), strict=True)
            self._origin["weights"] = sorted(map(list, pairs))
        if whole:
            self.adopt(loaded[0])
        elif loaded[kept].scorer.ratio:  # That member's fit is for this space.
            self.take_fit(loaded[kept].scorer.fitted)
        if fusion is not None and reduce == "mean" and (whole or rule != USUAL_FUSION):
            self._origin["fusion"] = rule
        self.requires_grad_(False)
        self.is_init = True

    def adopt(self, fitted: FaceEnsemble) -> None:
        """Take over a fitted ensemble. Its rule and scorer stay, unless a rule was asked for."""
        self.members = fitted.members.requires_grad_(False).to(self.device)
        self.weights, self.names = fitted.weights.to(self.device), fitted.names
        self.unaligned, self.unfitted = [], False
        if self._rule in (None, fitted.parts.get("fusion", USUAL_FUSION)):
            self.fusion, self.rule_outputs = fitted.fusion.to(self.device), fitted.rule_outputs
            self.parts, self.scorer = fitted.parts, fitted.scorer

    def train(self, mode: bool = True) -> "BEATeacher":
        super().train(False)
        return self

    def __deepcopy__(self, _: Any) -> "BEATeacher":
        """It never changes, so a copy of its distiller, such as ``EMAHook``'s, can share it."""
        return self

    def identity(self) -> Identity:
        own = self._origin
        settings = [sorted(own["members"]), own["reduce"], *own.get("weights", ())]
        settings += [own["fusion"]] if "fusion" in own else []
        return Identity(space_id=self.space_id, weights=digest_weights({}, settings), dim=self.dim)

    def origin(self) -> dict[str, Any]:
        """Name what decides its output, as plain data. ``members`` are their weights' digests."""
        return self._origin.copy()

    def notice_collapse(self, images: Tensor, samples: Samples | None = None) -> None:
        for member in self.members:
            member.notice_collapse(images, samples)

    def run_members(self, images: Tensor, piped: bool = False) -> list[Pass]:
        if self.unaligned or self.unfitted:
            raise InputError(
                "The members have not been aligned or weighted. Add RecognizerHook to the run, or "
                "join them with 'mmhyperface ensemble'."
            )
        return super().run_members(images, piped)


def model_paths(model: Models) -> list[str]:
    """List the files of one model, or of an ensemble."""
    return [str(model)] if isinstance(model, str | Path) else list(map(str, model))


def load_model(checkpoints: Models, fusion: Choice | None = None) -> Recognizer:
    """Load one checkpoint as a recogniser, or several as their ensemble: by ``fusion``, or BEA."""
    paths = model_paths(checkpoints)
    alone = len(paths) == 1 and fusion is None
    return load_recognizer(paths[0]) if alone else BEATeacher(paths, fusion=fusion)
