"""Using any module as a classifier: ours, mmpretrain's or a user's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmhyperface.models.data_preprocessor import labels_of, stock_samples
from mmhyperface.parts import is_stock, takes
from mmhyperface.structures.batch import Samples


def center_layer(head: nn.Module | None) -> str | None:
    """Name the last layer of a head that has a matrix as its ``weight``: the class centres."""
    found = None
    for name, layer in head.named_modules() if head is not None else ():
        if (
            getattr(getattr(layer, "weight", None), "ndim", 0) == 2
            and name.split(".")[0] != "margin"
        ):
            found = name
    return found


def look_up_centers(layer: Any, labels: Tensor, mu: Tensor | None) -> Tensor:
    """Return unit centres, ``(b, d)``. Of a person's sub-centres, it is the nearest to ``mu``."""
    own = layer.weight.detach().unflatten(0, (-1, getattr(layer, "k", 1)))[labels]
    own = normalize(own, dim=-1)
    if mu is None or own.shape[1] == 1:
        return own[:, 0]
    nearest = (own * mu.detach()[:, None]).sum(dim=-1).argmax(dim=1)
    return own.take_along_dim(nearest[:, None, None], dim=1)[:, 0]


def head_loss(head: Any, outputs: Any, mu: Tensor, samples: Samples) -> Tensor:
    """Call a head in the way that it expects. ``outputs`` are the neck's, not normalised."""
    if is_stock(type(head)):
        labels_of(samples)
        feats = (outputs,) if isinstance(outputs, Tensor) else outputs
        losses = head.loss(feats, stock_samples(samples, len(mu)))
        return torch.stack([value for name, value in losses.items() if "loss" in name]).sum()
    more = dict(norm=outputs.norm(dim=-1)) if takes(head.forward, "norm") else {}
    return head(mu, labels_of(samples), **more)
