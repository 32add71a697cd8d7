"""Class centres: checking given ones, and estimating them from embeddings."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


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
    _, person, counts = labels.unique(return_inverse=True, return_counts=True)
    others = mu.new_zeros(len(counts), mu.shape[1]).index_add_(0, person, mu)[person] - mu
    count = counts[person] - 1
    # Two images of a person have an expected cosine of A², with A each one's to the centre.
    a_squared = ((mu * others).sum(dim=-1) / count).mean().clamp(0.05, 1)
    expected = torch.sqrt(a_squared / (a_squared + (1 - a_squared) / count))
    return normalize(others, dim=-1) / expected[:, None]
