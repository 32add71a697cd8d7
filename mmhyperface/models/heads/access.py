"""Using any module as a classifier or as a κ head: ours, mmpretrain's or a user's."""

from typing import Any

import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.models.base import evaluating
from mmhyperface.models.data_preprocessor import labels_of
from mmhyperface.models.losses import KLDiracLoss
from mmhyperface.parts import build_part, is_stock, takes
from mmhyperface.parts.contracts import broken, require_forward, require_shape
from mmhyperface.structures.batch import Samples


def center_layer(head: nn.Module | None) -> str | None:
    """Name the last layer of a head that has a matrix as its ``weight``: the class centres."""
    layers = head.named_modules() if head is not None else ()
    names = [name for name, own in layers if getattr(getattr(own, "weight", None), "ndim", 0) == 2]
    return next((name for name in reversed(names) if name.split(".")[0] != "margin"), None)


def head_loss(head: Any, outputs: Any, mu: Tensor, samples: Samples) -> Tensor:
    """Call a head in the way that it expects. ``outputs`` are the neck's, not normalised."""
    labels = labels_of(samples)
    if is_stock(type(head)):
        from mmpretrain.structures import DataSample

        stock = samples.get("stock") or [DataSample().set_gt_label(own) for own in labels.split(1)]
        feats = (outputs,) if isinstance(outputs, Tensor) else outputs
        losses = head.loss(feats, stock)
        return torch.stack([value for name, value in losses.items() if "loss" in name]).sum()
    more = dict(norm=outputs.norm(dim=-1)) if takes(head.forward, "norm") else {}
    return head(mu, labels, **more)


def build_kappa_head(settings: dict[str, Any], in_shape: tuple[int, ...], dim: int) -> Any:
    """Build any κ head, hold it to its contract, and give it the parts that it may leave out."""
    head = build_part(settings, in_shape=in_shape)
    require_forward(head, role := "κ head", "features", "norm")
    features = torch.randn(4, *in_shape, generator=torch.Generator().manual_seed(0))
    with evaluating(head):
        found = head(features, torch.ones(4))
    if getattr(head, "gives_kappa", True):
        require_shape(head, role, "one κ a face", found, (4,))
    elif found.shape != (4, dim):
        raise InputError(f"Set the PFEGHead's out_channels to the embedding's {dim}.")
    if (found < 0).any():
        raise broken(head, role, "must give a positive κ, as by exp or softplus")
    if not hasattr(head, "loss"):
        head.loss = KLDiracLoss()
    return head
