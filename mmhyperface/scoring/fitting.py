"""Fitting a likelihood ratio to a model's faces, and adapting it to faces of another kind.

The settings were chosen on validation people, under kinds of damage that the fit had not seen.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmhyperface import vmf
from mmhyperface.people.centers import group_sums
from mmhyperface.people.grouping import stranger_cosines
from mmhyperface.people.linkage import Evidence, link
from mmhyperface.people.pairs import Pairs, has_mate, mixed_pairs
from mmhyperface.scoring.cosines import pair_cosines, unit_rows
from mmhyperface.scoring.logistic import fit_logistic
from mmhyperface.scoring.ratio import Ratio
from mmhyperface.scoring.scorer import Scorer, Tempering
from mmhyperface.scoring.scorers import LikelihoodRatio
from mmhyperface.structures.embedding import FaceEmbedding

_KNOTS = 6
# The knots run from this quantile of the damaged faces' κ to that one of the clean faces'.
_POOREST, _BEST = 0.015, 0.3
_MOST_DIRECTIONS = 32
_AMPLE_DIMENSIONS = 64
_DOUBTED_PEOPLE = 20
"""An estimate from this many people is shrunk by about a half."""
_TRUST = 0.8
"""Of what quality changes in the fitted line, this share is kept."""
_EDGE = 3.3
"""One stranger in a thousand lies this many deviations above the others."""
_LEEWAY = 0.33
"""To score as any pair does at that edge, good faces need at most this many more deviations."""
_MATES_SHARE = 0.1
_MATES_SPREAD = 1.6
"""How much more widely the cosines of one person's faces scatter than those of strangers."""
_SURE_LINE = 50.0, 0.4
"""A slope, and the cosine of even odds, by which faces above about 0.5 are one person."""
_TEMPERING_POWER = 0.3


def _weights(labels: np.ndarray) -> Tensor:
    """Each person counts once, however many images they have."""
    _, person, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return torch.from_numpy(1 / sizes[person]).float()


def _means(shares: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Regress rows on their shares of the knots. Neighbouring knots are held together."""
    steps = (eye := torch.eye(_KNOTS)).diff(dim=0)
    doubt = 2 * _DOUBTED_PEOPLE * (eye / _KNOTS + steps.T @ steps / 2)
    weighted = (shares * weights[:, None]).T
    return torch.linalg.solve(weighted @ shares + doubt, weighted @ rows)


def _scatter(rows: Tensor, weights: Tensor) -> Tensor:
    """Return the second moments of some rows, with a trace of 1."""
    moments = (rows * weights[:, None]).T @ rows
    return moments / moments.trace().clamp(min=1e-12)


def _shrinking(scatter: Tensor, faces: float, deviation: float, power: float) -> Tensor:
    """Return the matrix that shrinks each direction with more than its share of a scatter.

    Strangers' cosines have the ``deviation`` that they would have in ``1 / deviation²`` even
    dimensions. The fewer the ``faces`` are for those, the less an excess is believed.
    """
    sizes, axes = torch.linalg.eigh(scatter / deviation**2)
    usual = sizes[-_MOST_DIRECTIONS - 1 :][0].clamp(min=1)
    excess = (sizes / usual - 1).clamp(min=0) * faces / (faces + 2 / deviation**2)
    # A weak model tells people apart in few dimensions, so those are shrunk less.
    spared = min(1, 1 / deviation**2 / _AMPLE_DIMENSIONS)
    return axes * (1 + excess) ** (-power * spared) @ axes.T


def _directions(matrix: Tensor) -> Tensor:
    """Return the ``Ratio.directions`` that leave the same cosines as multiplying by a matrix."""
    # Most singular values are 1, and an SVD can fail to converge on so many equal ones.
    squares, axes = (own.float() for own in torch.linalg.eigh((matrix @ matrix.T).double()))
    kept = squares.clamp(min=0).sqrt()
    return (axes * (1 - kept).clamp(min=0).sqrt()).T[kept < 0.99][: 2 * _MOST_DIRECTIONS]


def _terms(a: Tensor, b: Tensor) -> Tensor:
    """A symmetric polynomial of two qualities from -1 to 1."""
    a, b = torch.broadcast_tensors(a, b)
    return torch.stack([torch.ones_like(a), a + b, a * b, a**2 + b**2, a * b * (a + b)], dim=-1)


def _trials(
    ratio: Ratio, faces: FaceEmbedding, labels: np.ndarray, views: int
) -> tuple[Pairs, Tensor, float, float]:
    """Draw pairs of which half of the images are damaged.

    Returns:
        The pairs; their corrected cosines; and the middle and the deviation of clean strangers'.
    """
    count, several = int(np.clip(25 * len(labels), 2000, 100_000)), len(np.unique(labels)) > 1
    pairs = mixed_pairs(labels if several else np.arange(len(labels)), views, count)["mixed"]
    corrected = ratio.corrected(faces.mu, faces.kappa)
    middle, deviation = stranger_cosines(corrected[::views])
    cosines = torch.from_numpy(pair_cosines(pairs, corrected.numpy()))
    # With few people, some same-person cosines are drawn from κ in place of being measured.
    rng, people = np.random.default_rng(0), len(np.unique(labels[has_mate(labels)]))
    imagined = pairs.same & (rng.random(2 * count) * (people + _DOUBTED_PEOPLE) < _DOUBTED_PEOPLE)
    length = vmf.mean_resultant_length(faces.kappa.double(), faces.mu.shape[1])
    scatter = torch.from_numpy(rng.normal(middle, _MATES_SPREAD * deviation, 2 * count))
    expected = ((length[pairs.first] * length[pairs.second]).atanh() + scatter).tanh()
    return pairs, torch.where(torch.from_numpy(imagined), expected, cosines), middle, deviation


def _lines(ratio: Ratio, faces: FaceEmbedding, labels: np.ndarray, views: int) -> Ratio:
    """Fit the slopes and the offsets, and restrain them."""
    pairs, cosines, middle, deviation = _trials(ratio, faces, labels, views)
    logistic = partial(
        fit_logistic, same=pairs.same, share=_MATES_SHARE, doubt=1 / (len(labels) + 2)
    )
    grid, shares = torch.linspace(-1, 1, _KNOTS).double(), ratio.shares(faces.kappa.double())
    a, b = shares[pairs.first], shares[pairs.second]
    terms = _terms(a @ grid, b @ grid)
    line = logistic(torch.cat([terms * cosines[:, None] / deviation, terms], dim=1))
    slope, offset = (_terms(grid[:, None], grid) @ own for own in line.chunk(2))

    edge = math.tanh(middle + _EDGE * deviation)
    at_edge = slope / deviation * edge + offset
    slope = (slope / deviation).clamp(min=1).cummax(dim=0).values.cummax(dim=1).values
    trust = _TRUST / (1 + _DOUBTED_PEOPLE / len(np.unique(labels))) ** 2
    slope, at_edge = (own[-1, -1].lerp(own, trust) for own in (slope, at_edge))
    # A true ratio asks much more of two good faces than of two middling ones. A threshold that is
    # set on good faces would then let middling strangers in.
    highest, middling = at_edge.diagonal().max(dim=0)
    good = torch.minimum(grid[:, None], grid) >= grid[middling]
    at_edge = at_edge.clamp((highest - slope * _LEEWAY * deviation).where(good, -math.inf), highest)
    offset = at_edge - slope * edge

    # After those limits the scores are no true log ratios. A last slope and shift mend that.
    scores = (a @ slope * b).sum(dim=1) * cosines + (a @ offset * b).sum(dim=1)
    scale, shift = logistic(torch.stack([scores, torch.ones_like(scores)], dim=1))
    scale = scale.clamp(min=0.1)
    return ratio._replace(slope=scale * slope, offset=scale * offset + shift)


def _fit_ratio(mu: Tensor, kappa: Tensor, labels: np.ndarray) -> Ratio:
    _, count, dim = mu.shape
    best = float(kappa[:, 0].log().quantile(_BEST))
    poorest = min(float(kappa[:, 1:].log().quantile(_POOREST)), best - 0.1)
    blank = torch.zeros(_KNOTS, _KNOTS)
    knots = torch.linspace(poorest, best, _KNOTS, dtype=torch.float64)
    ratio = Ratio(knots, torch.zeros(_KNOTS, dim), torch.zeros(0, dim), blank, blank)
    faces, weights = FaceEmbedding(mu.flatten(0, 1), kappa.flatten()), _weights(labels)
    ratio = ratio._replace(
        means=_means(ratio.shares(faces.kappa), faces.mu, weights.repeat_interleave(count) / count)
    )
    drift = mu[:, 1:] - (mu[:, 1:] * mu[:, :1]).sum(dim=-1, keepdim=True) * mu[:, :1]
    scatter = _scatter(drift.flatten(0, 1), weights.repeat_interleave(count - 1))
    deviation = stranger_cosines(ratio.corrected(mu[:, 0], kappa[:, 0]))[1]
    shrinking = _shrinking(scatter, float(weights.sum()), deviation, 0.75)
    return _lines(ratio._replace(directions=_directions(shrinking)), faces, labels, count)


def fit_scoring(views: FaceEmbedding, labels: np.ndarray) -> dict[str, Any]:
    """Return a model's ``tempering`` and its ``ratio``, as its files keep them.

    Args:
        views: ``(n, views, …)``, with raw κ. An image's first view is clean, the others damaged.
        labels: The images' people, as far as those are known. Nobody needs to occur twice.
    """
    mu, kappa = views.mu.cpu().float(), views.kappa.cpu().float().clamp(min=1e-6)
    if not has_mate(labels).any():  # Or many photos of three people would count as many people.
        labels = link(Evidence.by_cosine(mu[:, 0], *_SURE_LINE))
    scale = float(kappa[:, 0].median()) ** (1 - _TEMPERING_POWER)
    tempering = Tempering(scale, _TEMPERING_POWER)._asdict()
    return dict(tempering=tempering, ratio=_fit_ratio(mu, kappa, labels).stored())


def adapted(scorer: Scorer, faces: FaceEmbedding, labels: np.ndarray | None = None) -> Scorer:
    """Also remove what some faces share, and what varies most among them and within a person.

    Only the likelihood ratio adapts. Any other scorer is returned as it is.
    """
    if not isinstance(scorer, LikelihoodRatio) or len(faces.mu) < 2:
        return scorer
    labels = np.arange(len(faces.mu)) if labels is None else labels
    ratio, weights = scorer.numbers, _weights(labels)
    mu, kappa = unit_rows(faces.mu, np.float32), torch.tensor(faces.kappa).float()
    own, shares = ratio.like(mu), ratio.shares(kappa)
    means = own.means + _means(shares, mu - shares @ own.means, weights)
    rows = own._replace(means=means).corrected(mu, kappa)
    person = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    sums, sizes = group_sums(rows, person)
    within = rows - (sums / sizes[:, None])[person]
    scatter = _scatter(rows, weights) + _scatter(within, weights) * (sizes > 1).any()
    deviation = stranger_cosines(rows)[1]
    shrinking = _shrinking(scatter / scatter.trace(), float(weights.sum()), deviation, 0.5)
    before = torch.eye(mu.shape[1]) - own.directions.T @ own.directions
    ratio = ratio._replace(means=means, directions=_directions(before @ shrinking))
    return replace(scorer, ratio=ratio.stored())
