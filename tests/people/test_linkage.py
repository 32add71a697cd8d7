"""Sorting planted people."""

import numpy as np
import pytest
import torch
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score
from torch.nn.functional import normalize

from mmhyperface.people import linkage
from mmhyperface.people.linkage import Evidence, link, neighbours


def planted(labels, noise=0.6, dim=64):
    return normalize(
        torch.randn(max(labels) + 1, dim)[labels] + noise * torch.randn(len(labels), dim)
    )


def linked(mu, *args, **options):
    """A line so steep that every bar lies at a cosine of 0.45."""
    return link(Evidence.by_cosine(mu, 100_000, 0.45), *args, **options)


def on_a_circle(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


@pytest.mark.parametrize(("dim", "noise"), [(64, 0.6), (24, 0.9)])
def test_merging_equals_scipys_average_linkage(monkeypatch, dim, noise):
    monkeypatch.setattr(linkage, "_joined", lambda faces, group, *_: group)
    mu = planted(np.arange(300) % 40, noise, dim)
    tree = hierarchy.linkage(mu.double(), "average", "cosine")
    assert adjusted_rand_score(hierarchy.fcluster(tree, 0.55, "distance"), linked(mu)) == 1


def test_neighbours_over_several_tiles_are_exact():
    mu, rows = normalize(torch.randn(4100, 8)), torch.arange(0, 4100, 41)
    wanted = (mu[rows] @ mu.T).topk(13).indices[:, 1:]
    assert torch.equal(neighbours(mu, rows=rows)[1].view(-1, 12), wanted)


def test_faiss_finds_the_same_people(monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(linkage, "_EXACT_UP_TO", 100)
    labels = np.arange(4200) % 420
    assert adjusted_rand_score(labels, linked(planted(labels, 0.4))) > 0.99


@pytest.mark.parametrize("labels", [[0], [0, 0], [0, 1], [0, 1, 2, 3], [0, 0, 1], [0] * 30])
def test_tiny_sets(labels):
    assert adjusted_rand_score(labels, linked(planted(labels, 0.3))) == 1


@pytest.mark.parametrize("noise", [0, 0.01])
def test_bursts_of_a_hundred_copies_join_their_person(noise):
    labels, rows = np.arange(30) % 10, np.r_[np.arange(30), np.repeat([0, 10, 1], 100)]
    mu = normalize(planted(labels, 0.5)[rows] + noise * torch.randn(len(rows), 64))
    assert adjusted_rand_score(labels[rows], linked(mu)) == 1


def test_marked_faces_stay_apart_and_a_start_stays_together():
    mu, marks = on_a_circle(0, 1, 20, 21, 180), np.array([[1], [0], [1], [0], [0]])
    assert linked(mu, None, marks).tolist() == [0, 0, 1, 1, 2]
    assert len(set(linked(mu, np.array([5, 6, 7, 8, 8]))[3:])) == 1


def test_a_poor_face_joins_a_group_but_founds_and_bridges_none():
    mu, poor = on_a_circle(0, 1, 68, 69, 5, 34, 35, 200, 201), np.arange(9) > 3
    assert len(set(linked(mu)[:7])) == 1
    found = link(Evidence.by_cosine(mu, 30, 0.45), poor=poor)
    assert adjusted_rand_score([0, 0, 1, 1, 0, 2, 3, 4, 5], found) == 1
