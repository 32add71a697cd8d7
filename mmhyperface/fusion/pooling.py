"""Several images of one person as one face: the direction and the length of their ``Σ κ μ``.

It is worked on raw κ, and the scorer comes after. Correlated evidence, such as an image and its
mirror or the frames of a video, is averaged. Independent photos add up.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.structures.embedding import FaceEmbedding


def averaged(views: Sequence[FaceEmbedding]) -> FaceEmbedding:
    """Pool correlated views of a batch, on their device."""
    mu, kappa, norm = (
        None if own[0] is None else torch.stack(own, dim=1) for own in zip(*views, strict=True)
    )
    assert mu is not None
    norm = None if norm is None else norm.mean(dim=1)
    if kappa is not None and kappa.ndim == 3:  # PFE-G's: each dimension goes by its precisions.
        mean = (kappa * mu).sum(dim=1) / kappa.sum(dim=1)
        return FaceEmbedding(normalize(mean, dim=-1), kappa.mean(dim=1), norm)
    mu, length = vmf.fuse(mu, mu.new_ones(mu.shape[:2]) if kappa is None else kappa, "mean")
    return FaceEmbedding(mu, None if kappa is None else length, norm)


def pooled(sums: np.ndarray) -> FaceEmbedding:
    """Turn sums of ``κ μ``, ``(n, d)``, into faces. They are normalised in place."""
    kappa = np.sqrt(np.einsum("nd,nd->n", sums, sums))
    return FaceEmbedding(np.divide(sums, kappa.clip(min=1e-30)[:, None], out=sums), kappa)


class Templates(NamedTuple):
    """One row for each use of an image. A medium is a photo, or all the frames of a video.

    Attributes:
        ids: The templates' own numbers, rising, ``(t,)``.
        image: Each row's embedding, ``(r,)``.
        template: Each row's place in ``ids``, ``(r,)``.
        medium: Each row's medium, numbered from 0, ``(r,)``.
    """

    ids: np.ndarray
    image: np.ndarray
    template: np.ndarray
    medium: np.ndarray


def pool(
    templates: Templates,
    blocks: Iterable[FaceEmbedding],
    weights: np.ndarray | None = None,
    fusion: bool = False,
    reduce: str = "sum",
) -> FaceEmbedding:
    """Average within each medium and add the media, reading the images once, a block at a time.

    Args:
        templates: What to pool.
        blocks: All the embeddings in order; of unit length, unless norms are to count.
        weights: One for each embedding, such as a detector's score.
        fusion: Take the direction from ``κ μ`` too.
        reduce: ``"mean"`` divides κ by the number of media.
    """
    keys = templates.template.astype(np.int64) * (int(templates.medium.max()) + 1)
    _, first, medium, frames = np.unique(
        keys + templates.medium, return_index=True, return_inverse=True, return_counts=True
    )
    share = (1 if weights is None else weights[templates.image]) / frames[medium]
    by_image = np.argsort(templates.image, kind="stable")
    images, start, sums = templates.image[by_image], 0, dict[str, np.ndarray]()
    for mu, kappa, _ in blocks:
        rows = by_image[slice(*np.searchsorted(images, [start, start + len(mu)]))]
        touched, row = np.unique(templates.template[rows], return_inverse=True)
        column, start = templates.image[rows] - start, start + len(mu)
        terms = {} if fusion else dict(plain=share[rows])
        if kappa is not None:
            lengths = np.sqrt(np.einsum("nd,nd->n", mu, mu))
            terms["fused"] = share[rows] * (kappa / lengths)[column]
        for name, term in terms.items():
            matrix = scipy.sparse.csr_array(
                (term.astype(mu.dtype), (row, column)), (len(touched), len(mu))
            )
            if name not in sums:
                sums[name] = np.zeros((len(templates.ids), mu.shape[1]))
            sums[name][touched] += matrix @ mu
    if "fused" not in sums:
        return FaceEmbedding(pooled(sums["plain"]).mu)
    media = np.bincount(templates.template[first]) if reduce == "mean" else 1
    mu, kappa, _ = pooled(sums["fused"])
    return FaceEmbedding(mu if fusion else pooled(sums["plain"]).mu, kappa / media)
