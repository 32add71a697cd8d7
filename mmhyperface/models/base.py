"""What a recogniser and an ensemble have in common: they turn faces into (μ, κ)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from mmengine.model import BaseDataPreprocessor, BaseModel
from torch import Tensor, nn
from torch.utils.data import default_collate

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.tempering import tempered
from mmhyperface.structures.gaussian import fuse_gaussians

Samples = dict[str, Tensor]
"""The ``label`` and the ``index`` of each image of a batch."""


class FaceEmbedding(NamedTuple):
    """A batch of faces as distributions.

    Attributes:
        mu: Unit mean directions, ``(b, d)``.
        kappa: Raw concentrations, ``(b,)``, or ``None`` from a model without a κ head. A
            ``PFEGHead`` puts its precisions here, ``(b, d)``.
        norm: The embeddings' lengths before they were normalised, ``(b,)``.
    """

    mu: Tensor
    kappa: Tensor | None
    norm: Tensor


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def fusion_weights(parts: Sequence[FaceEmbedding]) -> Tensor:
    """Stack κ as ``(b, n)``. A part without one counts as the mean of those that have it."""
    kappas = [part.kappa for part in parts if part.kappa is not None]
    usual = torch.stack(kappas).mean(dim=0) if kappas else torch.ones_like(parts[0].norm)
    return torch.stack([usual if part.kappa is None else part.kappa for part in parts], dim=-1)


def fuse_embeddings(parts: Sequence[FaceEmbedding], reduce: Any = "mean") -> FaceEmbedding:
    """Fuse views or members."""
    directions, weights = torch.stack([part.mu for part in parts], dim=-2), fusion_weights(parts)
    norm = torch.stack([part.norm for part in parts]).mean(dim=0)
    if weights.ndim == directions.ndim:
        mean, precision = fuse_gaussians(directions, weights.mT)
        return FaceEmbedding(nn.functional.normalize(mean, dim=-1), precision, norm)
    mu, kappa = vmf.fuse(directions, weights, reduce)
    return FaceEmbedding(mu, None if all(part.kappa is None for part in parts) else kappa, norm)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run in eval mode without gradients, then go back to the mode before."""
    training = module.training
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train(training)


class _ToDevice(BaseDataPreprocessor):
    """Move a batch to the device as bytes; each network normalises it for itself."""

    def forward(self, data: dict[str, Any], training: bool = False) -> Any:
        if isinstance(data["inputs"], list):  # MMEngine's default collation stacks nothing.
            samples = {key: default_collate(value) for key, value in data["data_samples"].items()}
            data = dict(inputs=torch.stack(data["inputs"]), data_samples=samples)
        return self.cast_data(data)


class FaceModel(BaseModel):
    """A model that the Runner can test. Inputs are RGB, 0 to 255, ``(b, 3, 112, 112)``.

    Args:
        flip_test: When tested, fuse each image with its mirror.

    Attributes:
        keep_raw: When tested, also give the embeddings of image and mirror apart.
        tempering: The ``scale`` and ``power`` that turn raw κ into the one for MLS.
        calibration: The one that its checkpoint holds. Nothing made from the model inherits it.
    """

    def __init__(self, flip_test: bool = True, init_cfg: Any = None) -> None:
        super().__init__(_ToDevice(non_blocking=torch.cuda.is_available()), init_cfg)
        self.flip_test, self.keep_raw = flip_test, False
        self.tempering = dict(scale=1.0, power=1.0)
        self.calibration: dict[str, Any] | None = None

    @property
    def device(self) -> torch.device:
        return self.data_preprocessor.device

    @property
    def has_kappa(self) -> bool:
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        """Name the ``space_id``, the ``weights`` and the ``dim`` of a finished model."""
        raise NotImplementedError

    def embed_once(self, images: Tensor) -> FaceEmbedding:
        """Embed the images as they are."""
        raise NotImplementedError

    def embed(self, images: Tensor, flip: bool = False) -> FaceEmbedding:
        """Embed the images and, with ``flip``, fuse each with its mirror by the mean."""
        if not flip:
            return self.embed_once(images)
        return fuse_embeddings([self.embed_once(images), self.embed_once(images.flip(-1))])

    def temper(self, kappa: Any) -> Any:
        """Turn raw κ into the one that MLS should read."""
        return tempered(kappa, self.tempering)

    def embed_arrays(self, images: Tensor, flip: bool, keep_raw: bool = False) -> dict[str, Any]:
        """Return the arrays of an embeddings file, on the host."""
        views = [self.embed_once(images)]
        views += [self.embed_once(images.flip(-1))] if flip or keep_raw else []
        mu, kappa, norm = fuse_embeddings(views) if flip else views[0]
        columns = dict(mu=mu, norm=norm)
        if kappa is not None and kappa.ndim == 2:
            columns["precision"] = kappa
        elif kappa is not None:
            columns.update(kappa=self.temper(kappa), kappa_raw=kappa)
        if keep_raw:
            columns["raw_image"], columns["raw_mirror"] = (v.mu * v.norm[:, None] for v in views)
            if "kappa" in columns:
                columns["kappa_image"] = self.temper(views[0].kappa)
        return {key: column.detach().cpu().numpy() for key, column in columns.items()}

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        """Return the named losses of a batch."""
        raise InputError(f"{type(self).__name__} cannot be trained. Train a BEADistiller from it.")

    def predict(self, images: Tensor, samples: Samples) -> list[dict[str, Any]]:
        """Return one record an image for the metrics, on the host."""
        arrays = {key: value.cpu().numpy() for key, value in samples.items()}
        arrays.update(self.embed_arrays(images, self.flip_test, self.keep_raw))
        return [{key: array[row] for key, array in arrays.items()} for row in range(len(images))]

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        if mode == "tensor":
            return self.embed_once(inputs)
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            return self.predict(inputs, data_samples or {})
        raise InputError(f"mode must be 'tensor', 'loss' or 'predict', not {mode!r}.")
