"""Probabilistic face embeddings (Shi and Jain, 2019), as Gaussians and as vMF distributions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.models.heads.rvmf import RvMFHead
from mmhyperface.models.losses import WeightedLoss
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import gaussian_likelihood


@MODELS.register_module()
class PairwiseMLSLoss(WeightedLoss):
    """Less the mean MLS of a batch's same-person pairs, over ``d``. Batch by ``PersonSampler``.

    On an ``RvMFHead`` it makes PFE-v, and it is a ``PFEGHead``'s default.
    """

    takes_labels = True
    score = staticmethod(vmf.mutual_likelihood)

    def forward(self, mu: Tensor, kappa: Tensor, labels: Tensor) -> Tensor:
        first, second = (labels[:, None] == labels).triu(diagonal=1).nonzero().T
        if not len(first):
            raise InputError(
                "A batch has no two images of one person. Set the training dataloader's sampler to "
                "dict(type='PersonSampler')."
            )
        scores = self.score(mu[first], kappa[first], mu[second], kappa[second])
        return -self.loss_weight * scores.mean() / mu.shape[-1]


@MODELS.register_module()
class PFEGHead(RvMFHead):
    """PFE-G: in place of κ, a precision ``1 / σ²`` for each dimension of μ.

    Such a model has no κ. It is scored by the similarity ``"pfe"``, and its confidence is the mean
    precision, which is the inverse of the harmonic mean of σ².

    Args:
        in_shape: As for ``RvMFHead``, as are ``form`` and ``channels``.
        out_channels: The embedding's size.
        loss: ``PairwiseMLSLoss`` by default.
    """

    gives_kappa = False

    def __init__(
        self,
        in_shape: Sequence[int],
        out_channels: int = 512,
        form: str = "conv",
        channels: int | None = None,
        loss: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(in_shape, form, channels, loss=loss or dict(type="PairwiseMLSLoss"))
        self.loss.score = gaussian_likelihood
        self.log_kappa = nn.Linear(self.log_kappa.in_features, out_channels)
        with torch.no_grad():  # Nearly constant at first, as κ is; a vMF's κ is its precision.
            self.log_kappa.weight *= 0.1
