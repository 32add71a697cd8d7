"""A batch as every model takes it, whichever dataset it came from."""

from typing import Any, TypedDict

from torch import Tensor


class Samples(TypedDict, total=False):
    """What is known of a batch's images.

    Attributes:
        label: Each image's person, ``(b,)``.
        shares: Of images that were mixed, each person's share, ``(b, classes)``.
        index: Its place in a ``FaceDataset``, ``(b,)``.
        skipped: The damaged image that it stands in for, or -1, ``(b,)``.
        teacher_mu: Its target in the teacher cache, ``(b, d)``.
        teacher_kappa: That target's κ, ``(b,)``.
        stock: mmpretrain's ``DataSample``s, if the images came through one of its pipelines.
    """

    label: Tensor
    shares: Tensor
    index: Tensor
    skipped: Tensor
    teacher_mu: Tensor
    teacher_kappa: Tensor
    stock: list[Any]


class Batch(TypedDict):
    """``inputs`` are RGB pixels from 0 to 255, ``(b, 3, h, w)``."""

    inputs: Tensor
    data_samples: Samples
