"""Finding the people in unlabelled faces, from one model's embeddings.

Every threshold is a number of deviations above the typical cosine of two strangers, so it follows
from the model and from the kind of face.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.people.centers import group_sums

_COSINES_AT_ONCE = 1 << 22
_PAIRS = 20_000
_COPY = 0.999
# The chance that a face has a stranger above the first threshold, if cosines were normal; and by
# how much real ones reach further.
_CHANCE, _HEAVY_TAIL = 0.02, 1.2
_GROUP_JOINS, _FACE_JOINS = 5.5, 3.0
_WRONG_JOINS = 0.75
"""The share of lone faces' joins that chance may explain, were they all strangers."""
_LOWEST_SHARE = 0.25
_TOO_ALIKE = 5.0
"""How many times the cosine that their κ predicts. A new camera alone can give one person 3."""
# A face is inside a cluster, or outside it, at these shares of the cluster's own mean cosine.
_INSIDE, _OUTSIDE = 0.8, 0.5
# A cluster is nobody once damage moves this many outside faces into it, and this share of all.
_FEWEST_STRAYS, _STRAY_SHARE = 3, 1e-3
Damaged = Iterable[tuple[np.ndarray, Tensor]]
"""In blocks: some faces' rows, and the μ of their damaged copies, ``(rows, copies, d)``."""


def stranger_cosines(mu: Tensor) -> tuple[float, float]:
    """The middle and deviation of strangers' ``atanh`` cosines, read below where mates lie."""
    first, second = np.random.default_rng(0).integers(len(mu), size=(2, _PAIRS))
    pairs = np.array_split(np.stack([first, second])[:, first != second], 20, axis=1)
    cosines = torch.cat([(mu[a] * mu[b]).sum(dim=1) for a, b in pairs]).clamp(-_COPY, _COPY)
    low, middle = np.quantile(cosines.atanh().numpy(), [0.1587, 0.5])
    return float(middle), max(float(middle - low), 1e-3)


def _nearest(rows: Tensor, among: Tensor, own: Tensor, barred: Any) -> tuple[Tensor, Tensor]:
    """Each row's highest product, and with whom, leaving out ``barred(its own value)``."""
    step, values, indices = max(1, _COSINES_AT_ONCE // len(among)), [], []
    for block, keys in zip(rows.split(step), own.split(step), strict=True):
        best = (block @ among.T).masked_fill_(barred(keys[:, None]), -2).max(dim=1)
        values.append(best.values)
        indices.append(best.indices)
    return torch.cat(values), torch.cat(indices)


def linked(mu: Tensor, threshold: float) -> Tensor:
    """Cluster by average linkage: groups that are each other's nearest merge, round by round."""
    group, live = torch.arange(len(mu)), torch.arange(len(mu))
    while len(live) > 1:
        sums, sizes = group_sums(mu, group)
        means, place = sums[live] / sizes[live, None], torch.arange(len(live))
        cosine, partner = _nearest(means, means, place, place.eq)
        merging = (cosine > threshold) & (partner[partner] == place) & (partner < place)
        if not merging.any():
            break
        target = torch.arange(len(sizes))
        target[live[merging]] = live[partner[merging]]
        # A mean is no nearer than the nearest of its parts, so who has no partner now never will.
        group, live = target[group], live[(cosine > threshold) & ~merging]
    return group.unique(return_inverse=True)[1]


def _face_threshold(lone: Tensor, strangers: Tensor, lowest: float) -> float:
    """Ask more of a lone face where most are of people who have no other."""
    levels = lone[lone > lowest].sort(descending=True).values
    by_chance = 1 - torch.searchsorted(strangers.sort().values, levels) / len(strangers)
    sound = by_chance * len(lone) <= _WRONG_JOINS * torch.arange(1, len(levels) + 1)
    return float(levels[sound][-1]) if sound.any() else 2.0


def _joined(mu: Tensor, group: Tensor, for_groups: float, for_faces: float) -> Tensor:
    """Let each group or lone face join the nearest larger group, as poor faces must."""
    sums, sizes = group_sums(mu, group)
    centers, several = normalize(sums), (sizes > 1).nonzero()[:, 0]
    cosine, nearest = _nearest(centers, centers[several], sizes, sizes[several].le)
    placed = (sizes[group] > 1).nonzero()[:, 0]
    strangers, _ = _nearest(mu[placed], centers[several], group[placed], several.eq)
    for_faces = _face_threshold(cosine[sizes == 1], strangers, for_faces)
    joins = cosine >= torch.where(sizes > 1, for_groups, for_faces)
    target = torch.where(joins, several[nearest], torch.arange(len(sizes)))
    while not torch.equal(target, target[target]):
        target = target[target]
    return target[group].unique(return_inverse=True)[1]


def _clusters(mu: Tensor, fewest: int) -> np.ndarray | None:
    place = torch.arange(len(mu))
    distinct = _nearest(mu, mu, place, place.ge)[0] < _COPY
    if len(mu := mu[distinct]) < 2 * fewest:
        return None
    middle, deviation = stranger_cosines(mu)
    steps = -_HEAVY_TAIL * ndtri(_CHANCE / len(mu)), _GROUP_JOINS, _FACE_JOINS
    sure, for_groups, for_faces = np.tanh(middle + deviation * np.array(steps)).tolist()
    sizes = (group := linked(mu, sure)).bincount()
    if (sizes > 1).sum() < fewest or sizes[sizes > 1].sum() < _LOWEST_SHARE * len(mu):
        return None
    people = np.full(len(place), -1)
    people[distinct] = _joined(mu, group, for_groups, for_faces)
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
    mu: Tensor, fewest: int, kappa: Tensor | None = None, damaged: Damaged | None = None
) -> np.ndarray | None:
    """Number the person in each of some unit embeddings, ``(n, d)``. A copy of a face gets -1.

    Faces that a model cannot recognise resemble each other, whoever they show. Their raw ``kappa``
    and the ``damaged`` copies each give such a cluster away, and it is then no person.

    Returns:
        ``None`` unless a quarter of the faces, and ``fewest`` people, clearly occur more than once.
    """
    if (people := _clusters(mu, fewest)) is None:
        return None
    if kappa is not None:
        people = _part_lookalikes(people, mu, kappa)
    if damaged is not None:
        people = _drop_sinks(people, mu, damaged)
    return people if (np.bincount(people[people >= 0]) > 1).sum() >= fewest else None
