"""Templates: all the images of one person that are compared as a whole."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mmhyperface.people.pairs import Pairs, distinct_draws
from mmhyperface.scoring.cosines import Vectors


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
    blocks: Iterable[Vectors],
    weights: np.ndarray | None = None,
    fusion: bool = False,
    reduce: str = "sum",
) -> Vectors:
    """Average within each medium and add the media, reading the images once, a block at a time.

    A template's κ is the length of its pooled ``κ μ``. Frames of one video are no independent
    evidence, which is why they are averaged.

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
    for mu, kappa in blocks:
        rows = by_image[slice(*np.searchsorted(images, [start, start + len(mu)]))]
        touched, row = np.unique(templates.template[rows], return_inverse=True)
        column, start = templates.image[rows] - start, start + len(mu)
        terms = {} if fusion else dict(plain=share[rows])
        if kappa is not None:
            lengths = np.sqrt(np.einsum("nd,nd->n", mu, mu))
            terms["fused"] = share[rows] * (kappa / lengths)[column]
        for name, term in terms.items():
            matrix = csr_array((term.astype(mu.dtype), (row, column)), (len(touched), len(mu)))
            if name not in sums:
                sums[name] = np.zeros((len(templates.ids), mu.shape[1]))
            sums[name][touched] += matrix @ mu
    if "fused" not in sums:
        return Vectors(sums["plain"])
    media = np.bincount(templates.template[first]) if reduce == "mean" else 1
    return Vectors(sums.get("plain", sums["fused"]), np.linalg.norm(sums["fused"], axis=1) / media)


def single_image_pairs(templates: Templates, pairs: Pairs, most: int) -> Pairs:
    """Pair the images of paired templates: all of them, or a seeded ``most`` of each kind."""
    sizes = np.bincount(templates.template)
    starts, rng, parts = np.cumsum(sizes) - sizes, np.random.default_rng(0), []
    images = templates.image[np.argsort(templates.template, kind="stable")]
    for kind in (pairs.select(pairs.same), pairs.select(~pairs.same)):
        pair, place = distinct_draws(sizes[kind.first] * sizes[kind.second], most, rng)
        left, right = np.divmod(place, sizes[kind.second[pair]])
        first, second = starts[kind.first[pair]] + left, starts[kind.second[pair]] + right
        parts.append(Pairs(images[first], images[second], kind.same[pair]))
    drawn = Pairs.join(parts)
    return drawn.select(drawn.first != drawn.second)
