"""Noticing a model that gives every face the same embedding."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from mmhyperface.errors import warn

_IMAGES = 4
_GREY_LEVELS = 8
# Published models reach 0.1 when they are fed rightly, and 0.8 to 1 when the scale is far off.
# Features that are never negative, as after a ReLU, are alike by nature.
_HIGHEST, _HIGHEST_IF_POSITIVE = 0.75, 0.98


def warn_if_collapsed(
    embed: Callable[[Tensor], Tensor], images: Tensor, source: str, settings: Mapping[str, Any]
) -> bool:
    """Warn if faces get nearly the same embedding as their own negatives, upside down.

    The faces are not compared with each other, since they may all show one person.

    Returns:
        Whether the check could be made. With blank images it cannot.
    """
    turned = 255 - (images := images[:_IMAGES]).flip(-2)
    if images.float().std() < _GREY_LEVELS:
        return False
    first, second = (mu := embed(torch.cat([images, turned]))).chunk(2)
    cosine = float((first @ second.T).mean())
    if cosine > (_HIGHEST_IF_POSITIVE if mu.min() >= 0 else _HIGHEST):
        warn(
            f"The embeddings of {source} have collapsed: faces have a cosine of {cosine:.2f} even "
            "to their negatives, upside down. The likely cause is the scaling or the channel "
            f"order. It is fed {settings['channel_order'].upper()} with the mean "
            f"{settings['mean']} and the std {settings['std']}; set those that it was trained "
            "with by 'mmhyperface convert --mean … --std … --channel-order …'."
        )
    return True
