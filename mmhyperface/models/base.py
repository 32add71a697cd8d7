"""What a recogniser and an ensemble have in common: they turn faces into (μ, κ)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.fusion.pooling import averaged
from mmhyperface.models.data_preprocessor import FaceDataPreprocessor, samples_of
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.batch import Samples
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.identity import Identity


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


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


class FaceModel(BaseModel):
    """A model that the Runner can test. Inputs are RGB, 0 to 255, ``(b, 3, 112, 112)``.

    Args:
        flip_test: When tested, fuse each image with its mirror.

    Attributes:
        keep_raw: When tested, also give the embeddings of image and mirror apart.
        scorer: What compares its faces. The model itself gives raw κ.
        calibration: The one that its checkpoint holds. Nothing made from the model inherits it.
    """

    dim: int
    scorer: Scorer

    def __init__(self, flip_test: bool = True, init_cfg: Any = None) -> None:
        super().__init__(FaceDataPreprocessor(), init_cfg)
        self.flip_test, self.keep_raw = flip_test, False
        self.calibration: dict[str, Any] | None = None

    @property
    def device(self) -> torch.device:
        return self.data_preprocessor.device

    @property
    def space_id(self) -> str:
        """Names the space that μ lives in. Only models with the same one can be mixed."""
        raise NotImplementedError

    @property
    def has_kappa(self) -> bool:
        raise NotImplementedError

    def identity(self) -> Identity:
        """Name the ``space_id``, the ``weights`` and the ``dim`` of a finished model."""
        raise NotImplementedError

    def notice_collapse(self, images: Tensor, samples: Samples | None = None) -> None:
        """Given the first faces at hand, warn if a loaded model cannot tell any faces apart."""

    def embed_once(self, images: Tensor) -> Any:
        """Return the ``FaceEmbedding`` of the images as they are."""
        return self.embed_batch(images, {})

    def embed_batch(self, images: Tensor, samples: Samples) -> Any:
        """The same for a dataloader's images, which a pipeline may have cut and resized already."""
        raise NotImplementedError

    def embed(self, images: Tensor, flip: bool = False) -> Any:
        """Embed the images and, with ``flip``, average each with its mirror."""
        first = self.embed_once(images)
        return averaged([first, self.embed_once(images.flip(-1))]) if flip else first

    def embed_arrays(
        self, images: Tensor, flip: bool, keep_raw: bool = False, samples: Samples | None = None
    ) -> dict[str, np.ndarray]:
        """Return the arrays of an embeddings file, on the host."""
        sides = [images, images.flip(-1)] if flip or keep_raw else [images]
        views = [self.embed_batch(side, samples or {}) for side in sides]
        return self.as_arrays(averaged(views) if flip else views[0], views if keep_raw else ())

    def as_arrays(self, faces: FaceEmbedding, views: Sequence[Any] = ()) -> dict[str, np.ndarray]:
        """The same for faces that are embedded already, and perhaps their two ``views`` apart."""
        columns = dict(mu=faces.mu, norm=faces.norm)
        if self.has_kappa:
            columns.update(kappa=self.scorer.tempering(faces.kappa), kappa_raw=faces.kappa)
        elif faces.kappa is not None:
            columns["precision"] = faces.kappa
        if views:
            columns["raw_image"], columns["raw_mirror"] = (v.mu * v.norm[:, None] for v in views)
            if self.has_kappa:
                columns["kappa_image"] = self.scorer.tempering(views[0].kappa)
        return {key: column.detach().cpu().numpy() for key, column in columns.items()}

    def loss(self, images: Tensor, samples: Samples) -> dict[str, Tensor]:
        """Return the named losses of a batch."""
        raise InputError(f"{type(self).__name__} cannot be trained. Train a BEADistiller from it.")

    def classify(self, images: Tensor, samples: Samples) -> list[Any]:
        """Return a stock batch's ``DataSample``s, with whatever mmpretrain's metrics can read."""
        return samples["stock"]

    def predict(self, images: Tensor, samples: Samples) -> list[Any]:
        """Return one record an image for the metrics: a ``DataSample`` if the batch had those."""
        self.notice_collapse(images, samples)
        arrays = self.embed_arrays(images, self.flip_test, self.keep_raw, samples)
        scorer = self.scorer.text
        if "stock" in samples:
            for row, sample in enumerate(found := self.classify(images, samples)):
                sample.set_data({key: torch.as_tensor(array[row]) for key, array in arrays.items()})
                sample.set_field(scorer, "scorer")
            return found
        known: Any = samples
        arrays.update({key: value.cpu().numpy() for key, value in known.items()})
        rows = ({key: array[row] for key, array in arrays.items()} for row in range(len(images)))
        return [dict(row, scorer=scorer) for row in rows]

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        if isinstance(data_samples, list):  # As mmpretrain's models are called.
            data_samples = samples_of(data_samples)
        if mode == "tensor":
            return self.embed_batch(inputs, data_samples or Samples())
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            return self.predict(inputs, data_samples or Samples())
        raise InputError(f"mode must be 'tensor', 'loss' or 'predict', not {mode!r}.")


def unwrap(model: Any) -> Any:
    """Return the model inside DDP."""
    return getattr(model, "module", model)


def recognizer_of(model: Any) -> Any:
    """Return the recogniser that a run trains and saves."""
    model = unwrap(model)
    return getattr(model, "student", model)
