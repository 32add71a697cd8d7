import numpy as np
import pytest
import torch
from helpers import score_pairs
from scipy.optimize import brentq
from sklearn.metrics import roc_curve
from sklearn.model_selection import KFold

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.evaluation import MLSMetric
from mmhyperface.evaluation.stats import bootstrap, rejection
from mmhyperface.evaluation.stats.bootstrap import Scored, WeightedPairs
from mmhyperface.evaluation.stats.rejection import surviving_pairs
from mmhyperface.evaluation.stats.summary import Reading, verify_pairs
from mmhyperface.evaluation.stats.verification import Roc, judge_folds
from mmhyperface.people.pairs import Pairs, all_pairs
from mmhyperface.scoring import cosines as similarity, decisions as calibration
from mmhyperface.scoring.scorers import MLS
from mmhyperface.structures.embedding import FaceEmbedding


def fold_accuracy(*args, **kwargs):
    return judge_folds(*args, **kwargs)[0].mean()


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
        point = roc.at_far(target)
        assert point[:2] == (tar[far <= target].max(), far[far <= target].max())
        assert point[:2] == tuple((scores[kind] > point.threshold).mean() for kind in (same, ~same))
    crossing = brentq(lambda x: 1 - x - np.interp(x, far, tar), 0, 1)
    assert roc.eer() == pytest.approx(crossing, abs=1e-9)
    assert roc.at_far(1e-3) is None


@pytest.mark.parametrize("seed", range(12))
def test_the_nearest_rule_picks_insightfaces_point(seed):
    scores, same = scored(seed)
    far, tar, _ = roc_curve(same, scores)
    for target in (0.01, 0.03, 0.1, 0.2, 0.5, 0.9):
        nearest = max(range(len(far)), key=lambda n: (-abs(far[n] - target), n))
        assert Roc(scores, same).at_far(target, "nearest")[:2] == (tar[nearest], far[nearest])


@pytest.mark.parametrize("seed", range(6))
def test_a_resample_equals_repeating_its_peoples_pairs(seed):
    (scores, same), rng = scored(seed), np.random.default_rng(seed)
    first, second, counts = *rng.integers(20, size=(2, len(same))), rng.integers(4, size=20)
    weighted = WeightedPairs(scores, same, first, second)
    curve = weighted.curve(*weighted.weights(counts))
    repeats = counts[first] * np.where(same, 1, counts[second])
    roc = Roc(scores.repeat(repeats), same.repeat(repeats))
    assert [curve.tar_at_far(far) for far in (0.05, 0.3)] == [
        roc.at_far(f).tar for f in (0.05, 0.3)
    ]
    if seed % 3 == 2:  # A resample cuts no corners where many scores tie.
        assert curve.eer() == pytest.approx(roc.eer(), abs=0.005)


def people_with_their_own_difficulty(rng, people):
    labels = np.arange(6 * people) // 6
    noise = rng.normal(size=(len(labels), 8)) * rng.uniform(0.2, 1.3, people)[labels, None]
    pairs = all_pairs(labels)
    return Scored(pairs, score_pairs(pairs, rng.normal(size=(people, 8))[labels] + noise), labels)


def test_intervals_cover_the_truth_when_pairs_share_people():
    rng, reading = np.random.default_rng(0), Reading([0.1], resamples=60)
    samples = [people_with_their_own_difficulty(rng, 20) for _ in range(40)]
    results = [verify_pairs(sample, reading).result() for sample in samples]
    eers, (low, high) = (
        [r["eer"] for r in results],
        np.array([r["intervals"]["eer"] for r in results]).T,
    )
    assert np.mean((low < np.mean(eers)) & (np.mean(eers) < high)) > 0.85
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * np.std(eers), rel=0.35)


def test_shortcuts_for_many_pairs_change_little(monkeypatch):
    sample = pairs, _, _ = people_with_their_own_difficulty(np.random.default_rng(0), 60)
    mu = np.random.default_rng(0).normal(size=(360, 8))
    exact, cosines = (
        verify_pairs(sample, Reading([0.01, 0.3]), True).result(),
        score_pairs(pairs, mu),
    )
    monkeypatch.setattr(bootstrap, "_EXACT_IMPOSTORS", 5000)
    thinned = verify_pairs(sample, Reading([0.01, 0.3]), True).result()["intervals"]
    assert thinned != exact["intervals"]
    for key in ("eer", "accuracy"):
        assert thinned[key] == pytest.approx(exact["intervals"][key], abs=0.01)
    for name, value in (
        ("_LARGEST_PRODUCT", 500),
        ("_MOST_COSINES_IN_FLOAT64", 0),
        ("_PRODUCT_GAIN", 0),
    ):
        monkeypatch.setattr(similarity, name, value)
        assert np.allclose(score_pairs(pairs, mu), cosines, rtol=0, atol=1e-6)


def test_eer_at_the_extremes():
    same = np.array([True, True, False, False])
    assert [Roc(scores, same).eer() for scores in (1.0 * same, -1.0 * same, np.ones(4))] == [
        0,
        1,
        0.5,
    ]


def balanced_accuracy(truth, guess):
    return (guess[truth].mean() + (~guess[~truth]).mean()) / 2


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
    wanted = brute_accuracy(scores, same, folds, lambda truth, guess: np.mean(truth == guess))
    assert fold_accuracy(scores, same) == pytest.approx(wanted)
    # No fixed grid: MLS's range of hundreds gives the same.
    assert fold_accuracy(512 * scores + 4096, same) == pytest.approx(wanted, abs=0.02)
    dealt = [np.r_[np.flatnonzero(same)[k::10], np.flatnonzero(~same)[k::10]] for k in range(10)]
    wanted = brute_accuracy(scores, same, dealt, balanced_accuracy)
    assert fold_accuracy(scores, same, balanced=True) == pytest.approx(wanted)


def test_the_grid_is_insightfaces():
    scores, same = scored(2, 200)
    right = ((2 - scores / 3)[:, None] < np.arange(0, 4, 0.01) - 1e-9) == same[:, None]
    folds = [
        right[held, right[rest].sum(axis=0).argmax()].mean() for rest, held in KFold(10).split(same)
    ]
    assert judge_folds(scores / 6 - 1e-9, same, grid=True)[0].tolist() == folds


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
    metric = MLSMetric(fars=[1e-2, 1e-6], reject=[0.5], resamples=0, prefix="drawn")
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


def test_beyond_enough_pairs_a_part_gives_nearly_the_same_figures(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(800) // 4
    kappa = rng.uniform(20, 60, 800)
    mu = rng.normal(size=(200, 32))[labels] + rng.normal(size=(800, 32)) * (30 / kappa)[:, None]
    vectors, pairs = (
        FaceEmbedding(mu / np.linalg.norm(mu, axis=1, keepdims=True), kappa),
        all_pairs(labels),
    )
    scores = score_pairs(pairs, *vectors[:2])

    def figures():
        curves = rejection.rejection_curves(
            Scored(pairs, scores, labels), dict(kappa=kappa), None, 0
        )
        halves = [(labels % 2 == own, MLS()) for own in (0, 1)]
        threshold = calibration.fit_decision(halves, vectors, labels, 0.01, 0)["threshold"]
        return (scores[~pairs.same] > threshold).mean(), curves["ranked_by"]["kappa"]["area"]

    exact = figures()
    for module in (calibration, rejection):
        monkeypatch.setattr(module, "enough_pairs", lambda far: 100_000)
    assert exact != figures() == pytest.approx(exact, rel=0.1)
