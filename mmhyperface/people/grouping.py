"""Finding the people in unlabelled faces, from one model's embeddings.

Without a fitted ratio, evidence is counted in deviations above the typical cosine of two strangers,
so it follows from the model and from the kind of face.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mmhyperface import vmf
from mmhyperface.people.centers import group_sums
from mmhyperface.people.linkage import Evidence, link, neighbours

_PAIRS = 20_000
_COPY = 0.999
# The slope and the zero of published models' fitted ratios, in strangers' standard deviations.
_RATIO_A_DEVIATION, _EVEN_DEVIATIONS = 3.3, 3.0
_LOWEST_SHARE = 0.25
_TOO_ALIKE = 5.0
"""How many times the cosine that their κ predicts. A new camera alone can give one person 3."""
# A face is inside a cluster, or outside it, at these shares of the cluster's own mean cosine.
_INSIDE, _OUTSIDE = 0.8, 0.5
# A cluster is not a person if damage moves this many other faces, and this share of all, into it.
_FEWEST_STRAYS, _STRAY_SHARE = 3, 1e-3
Damaged = Iterable[tuple[np.ndarray, Tensor]]
"""In blocks: some faces' rows, and the μ of their damaged copies, ``(rows, copies, d)``."""


def stranger_cosines(mu: Tensor, labels: np.ndarray | None = None) -> tuple[float, float]:
    """The middle and deviation of strangers' ``atanh`` cosines, read below where mates lie."""
    first, second = np.random.default_rng(0).integers(len(mu), size=(2, _PAIRS))
    apart = first != second if labels is None else labels[first] != labels[second]
    pairs = np.array_split(np.stack([first, second])[:, apart], 20, axis=1)
    cosines = torch.cat([(mu[a] * mu[b]).sum(dim=1) for a, b in pairs]).clamp(-_COPY, _COPY)
    low, middle = np.quantile(cosines.atanh().numpy(), [0.1587, 0.5])
    return float(middle), max(float(middle - low), 1e-3)


def plain_evidence(mu: Tensor, labels: np.ndarray | None = None) -> Evidence:
    """Judge unit embeddings by their cosines alone."""
    middle, deviation = stranger_cosines(mu, labels)
    even = math.tanh(middle + _EVEN_DEVIATIONS * deviation)
    return Evidence.by_cosine(mu, _RATIO_A_DEVIATION / deviation / (1 - even**2 + 1e-6), even)


def _clusters(faces: Evidence, fewest: int) -> np.ndarray | None:
    first, second = neighbours(faces.vectors, 1)
    copies = torch.linalg.vecdot(faces.vectors[first], faces.vectors[second]) > _COPY
    distinct = np.ones(len(faces.vectors), dtype=bool)
    distinct[torch.maximum(first, second)[copies]] = False
    if distinct.sum() < 2 * fewest:
        return None
    group = link(faces._replace(vectors=faces.vectors[distinct], shares=faces.shares[distinct]))
    if ((sizes := np.bincount(group)) > 1).sum() < fewest or (
        sizes[group] > 1
    ).mean() < _LOWEST_SHARE:
        return None
    people = np.full(len(distinct), -1)
    people[distinct] = group
    return people


def _part_lookalikes(people: np.ndarray, mu: Tensor, kappa: Tensor) -> np.ndarray:
    """Break up clusters that are far more alike than their raw κ lets one person's faces be."""
    own = np.flatnonzero(people >= 0)
    group = torch.from_numpy(people[own])

    def pair_sums(rows: Tensor) -> Tensor:
        squares = group_sums(rows.square().sum(dim=1, keepdim=True), group)[0][:, 0]
        return group_sums(rows, group)[0].square().sum(dim=1) - squares

    lengths = vmf.mean_resultant_length(kappa[own], mu.shape[1])
    alike = pair_sums(mu[own]) > _TOO_ALIKE * pair_sums(lengths[:, None])
    parted, people = own[alike[group].numpy()], people.copy()
    people[parted] = people.max() + 1 + np.arange(len(parted))
    return people


def _drop_sinks(people: np.ndarray, mu: Tensor, damaged: Damaged) -> np.ndarray:
    """Give -1 to the clusters into which damage moves other people's faces."""
    labels, group = torch.from_numpy(people).unique(return_inverse=True)
    sums, sizes = group_sums(mu, group)
    labels, sums, sizes = (column[(labels >= 0) & (sizes > 1)] for column in (labels, sums, sizes))
    within = (sums.square().sum(dim=1) - sizes) / (sizes * (sizes - 1))
    probes, strays, seen = (sums / (sizes * within)[:, None]).T, torch.zeros_like(sizes), 0
    for rows, copies in damaged:
        outside = (mu[rows] @ probes < _OUTSIDE)[:, None]
        strays += (outside & (copies @ probes > _INSIDE)).sum(dim=(0, 1))
        seen += copies.shape[:2].numel()
    sinks = labels[strays >= max(_FEWEST_STRAYS, _STRAY_SHARE * seen)]
    return np.where(np.isin(people, sinks), -1, people)


def find_people(
    mu: Tensor,
    fewest: int,
    kappa: Tensor | None = None,
    damaged: Damaged | None = None,
    evidence: Evidence | None = None,
) -> np.ndarray | None:
    """Number the person in each of some unit embeddings, ``(n, d)``. A copy of a face gets -1.

    Faces that a model cannot recognise resemble each other, whoever they show. Given their raw
    ``kappa`` or their ``damaged`` copies, a cluster of such faces is not counted as a person. The
    ``evidence`` of a fitted ratio is better than the cosine, where there is one.

    Returns:
        ``None`` unless a quarter of the faces, and ``fewest`` people, clearly occur more than once.
    """
    if (
        len(mu) < 2 * fewest
        or (people := _clusters(evidence or plain_evidence(mu), fewest)) is None
    ):
        return None
    if kappa is not None:
        people = _part_lookalikes(people, mu, kappa)
    if damaged is not None:
        people = _drop_sinks(people, mu, damaged)
    return people if (np.bincount(people[people >= 0]) > 1).sum() >= fewest else None
