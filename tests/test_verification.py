import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_curve
from sklearn.model_selection import KFold

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.evaluation import MLSMetric
from mmhyperface.protocols.pairs import Pairs, all_pairs, score_pairs, surviving_pairs
from mmhyperface.protocols.verification import Roc, fold_accuracy


def scored(seed, count=203):
    rng = np.random.default_rng(seed)
    same = rng.random(count) < 0.3
    # Rounding makes ties.
    return (rng.normal(size=count) + 1.5 * same).round(seed % 3), same


@pytest.mark.parametrize("seed", range(9))
def test_roc_figures_match_scikit_learn(seed):
    scores, same = scored(seed)
    far, tar, _ = roc_curve(same, scores, drop_intermediate=False)
    roc = Roc(scores, same)
    for target in (0.01, 0.1, 0.5):
        assert roc.tar_at_far(target) == tar[far <= target].max()
    crossing = brentq(lambda x: 1 - x - np.interp(x, far, tar), 0, 1)
    assert roc.eer() == pytest.approx(crossing, abs=1e-9)
    assert roc.tar_at_far(1e-3) is None


def test_eer_at_the_extremes():
    same = np.array([True, True, False, False])
    assert [Roc(scores, same).eer() for scores in (1.0 * same, -1.0 * same, np.ones(4))] == [
        0,
        1,
        0.5,
    ]


def brute_accuracy(scores, same, folds, measure):
    results = []
    for held in folds:
        rest = np.setdiff1d(np.arange(len(same)), held)
        values = np.unique(scores[rest])[::-1]
        thresholds = [np.inf, *(values[1:] + values[:-1]) / 2, -np.inf]
        best = max(thresholds, key=lambda t: round(measure(same[rest], scores[rest] > t), 12))
        results.append(measure(same[held], scores[held] > best))
    return np.mean(results)


@pytest.mark.parametrize("seed", range(3))
def test_fold_accuracy_matches_brute_force(seed):
    scores, same = scored(seed, 63)
    folds = [held for _, held in KFold(10).split(scores)]
    wanted = brute_accuracy(scores, same, folds, accuracy_score)
    assert fold_accuracy(scores, same) == pytest.approx(wanted)
    # No fixed grid: MLS's range of hundreds gives the same.
    assert fold_accuracy(512 * scores + 4096, same) == pytest.approx(wanted, abs=0.02)
    dealt = [np.r_[np.flatnonzero(same)[k::10], np.flatnonzero(~same)[k::10]] for k in range(10)]
    wanted = brute_accuracy(scores, same, dealt, balanced_accuracy_score)
    assert fold_accuracy(scores, same, balanced=True) == pytest.approx(wanted)


def test_all_pairs_are_scored_as_a_list_of_them_is():
    rng = np.random.default_rng(0)
    mu, kappa = rng.normal(size=(200, 8)), rng.uniform(1, 90, 200)
    pairs = all_pairs(np.arange(200) // 4)
    assert (len(pairs.same), pairs.same.sum()) == (19_900, 300)
    unit = torch.from_numpy(mu / np.linalg.norm(mu, axis=1, keepdims=True))
    k, i, j = torch.from_numpy(kappa), pairs.first, pairs.second
    for variant in (pairs, Pairs(i, j, pairs.same)):
        assert np.allclose(score_pairs(variant, mu), (unit[i] * unit[j]).sum(-1))
        wanted = vmf.mutual_likelihood(unit[i], k[i], unit[j], k[j])
        assert np.allclose(score_pairs(variant, mu, kappa), wanted)


def test_rejection_drops_the_least_confident_of_the_paired_images():
    pairs = Pairs(np.array([0, 0, 2]), np.array([1, 2, 3]), np.array([True, False, True]))
    confidence = np.array([5.0, 1, 4, 3, 0])
    assert surviving_pairs(pairs, confidence, 0.25).tolist() == [False, True, True]


def test_the_metric_rewards_an_honest_kappa():
    labels = np.arange(240) // 6
    centers = vmf.VonMisesFisher(torch.eye(16)[0], 0.0).sample((40,))
    kappa = torch.tensor([6.0, 200.0]).repeat(120)
    mu = vmf.VonMisesFisher(centers[labels], kappa).sample()
    samples = [
        dict(index=i, label=labels[i], mu=mu[i].numpy(), kappa=kappa[i].numpy()) for i in range(240)
    ]
    metric = MLSMetric(fars=[1e-2, 1e-6], reject=[0.5], prefix="drawn")
    metric.process(None, samples[::-1] + samples[:2])
    figures = metric.evaluate(240)
    assert figures["drawn/cosine/eer@reject=0.5"] < 0.01 < figures["drawn/mls/eer"]
    assert figures["drawn/mls/eer"] < figures["drawn/cosine/eer"]
    assert "drawn/mls/tar@far=1e-02" in figures and "drawn/mls/tar@far=1e-06" not in figures
    assert {f"drawn/{k}": v for k, v in metric.compute_metrics(samples).items()} == figures


def test_unusable_pairs_are_refused():
    with pytest.raises(InputError, match="both kinds"):
        Roc(np.ones(3), np.ones(3, bool))
    with pytest.raises(InputError, match="Pair 2"):
        Roc(np.array([0, np.nan]), np.array([True, False]))
    with pytest.raises(InputError, match="too few for 10 folds"):
        fold_accuracy(np.arange(4.0), np.arange(4) > 1)
    with pytest.raises(InputError, match="pair list"):
        all_pairs(np.zeros(100_000))
