"""Class centres: checking given ones, and estimating them from embeddings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.progress import tracked

# A good face's cosine to its centre with published models.
USUAL_COSINE = 0.8
_COSINES_AT_ONCE = 1 << 25


def group_sums(rows: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
    """Add up rows ``(n, d)`` by their group, numbered from 0. Return the sums and the sizes."""
    sizes = group.bincount()
    return rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, group, rows), sizes


def center_rank(mu: Tensor, centers: Tensor, labels: Tensor) -> float:
    """The share of other people's centres that lie further from an image than its own does.

    It is 1 for a perfect fit and 0.5 by chance, however weak the model's cosines are.

    Args:
        mu: Unit embeddings, ``(n, d)``.
        centers: Each image's own centre, ``(n, d)``.
        labels: Each image's person, ``(n,)``.
    """
    cosine, others = mu @ normalize(centers, dim=-1).T, labels[:, None] != labels
    if not others.any():
        return 1.0
    return float((cosine < cosine.diagonal()[:, None])[others].double().mean())


def leave_one_out_centers(mu: Tensor, labels: Tensor) -> Tensor:
    """Give each image the direction of its person's other images. Everyone needs two or more.

    A centre from few images is itself off, which would teach a low κ for everybody who has few
    images. So each is lengthened by its expected error: its dot product with the image is then
    an estimate of the cosine to the true centre.

    Args:
        mu: Unit embeddings, ``(n, d)``.
        labels: Each image's person, ``(n,)``.
    """
    person = labels.unique(return_inverse=True)[1]
    sums, counts = group_sums(mu, person)
    others, count = sums[person] - mu, counts[person] - 1
    # Two images of a person have an expected cosine of A², with A each one's to the centre.
    a_squared = ((mu * others).sum(dim=-1) / count).mean().clamp(0.05, 1)
    expected = torch.sqrt(a_squared / (a_squared + (1 - a_squared) / count))
    return normalize(others, dim=-1) / expected[:, None]


def label_evidence(mu: np.ndarray, kappa: np.ndarray, person: np.ndarray, device: Any) -> Any:
    """Compare each image with the fused centres of the people, its own being without itself.

    Args:
        mu: Unit embeddings, ``(n, d)``, which may be memory-mapped.
        kappa: Their weights, ``(n,)``.
        person: Each image's person, from 0, ``(n,)``.
        device: Where to work.

    Returns:
        The cosine to the own centre, NaN for someone's only image; the cosine to the nearest
        other centre; and whose that is.
    """
    counts = np.bincount(person)
    step = max(1, _COSINES_AT_ONCE // max(len(counts), mu.shape[1]))

    def blocks(title: str) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for start in tracked(range(0, len(mu), step), title, "block"):
            unit, weight, own = (
                torch.tensor(a[start : start + step]).to(device) for a in (mu, kappa, person)
            )
            yield unit.float(), unit.float() * weight[:, None], own

    sums, columns = torch.zeros(len(counts), mu.shape[1], device=device), []
    for _, weighted, own in blocks("Finding centres"):
        sums.index_add_(0, own, weighted)
    centers = normalize(sums)
    for unit, weighted, own in blocks("Comparing"):
        others = (unit @ centers.T).scatter_(1, own[:, None], -2.0).max(dim=1)
        columns.append(((unit * normalize(sums[own] - weighted)).sum(dim=1), *others))
    mine, other, nearest = (
        torch.cat(column).cpu().numpy() for column in zip(*columns, strict=True)
    )
    return np.where(counts[person] > 1, mine, np.nan), other, nearest
