import json
import runpy
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import ROOT
from scipy.stats import special_ortho_group
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import all_pairs
from mmhyperface.scoring import scan, sketch
from mmhyperface.scoring.fitting import adapted, fit_scoring
from mmhyperface.scoring.logistic import fit_logistic
from mmhyperface.scoring.scorers import Cosine, build_scorer
from mmhyperface.structures.embedding import FaceEmbedding

DIM = 96
log_ratio = runpy.run_path(ROOT / "examples/onnx_verify.py")["log_ratio"]


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def views(people, seed, images=4, look=0.0):
    """Good faces, and poor copies that drift along the first axes. All share the last: a look."""
    rng, labels = np.random.default_rng(seed), np.arange(people).repeat(images)
    cosine = rng.uniform([0.65, 0.1], [0.85, 0.7], (len(labels), 2))[..., None]
    noise = unit(rng.normal(size=(len(labels), 2, DIM)))
    noise[..., :2] += (0.85 - cosine) * rng.normal([1.5, 0], 0.8, (len(labels), 2, 2))
    centers = unit(rng.normal(size=(people, 1, DIM)))[labels]
    mu = unit(cosine * centers + (1 - cosine**2) ** 0.5 * unit(noise) + look * np.eye(DIM)[-1])
    return FaceEmbedding(mu, (DIM * cosine / (1 - cosine**2))[..., 0]), labels


def fitted(people, labelled=True, images=4):
    faces, labels = views(people, 0, images)
    labels = labels if labelled else np.arange(len(labels))
    return build_scorer("llr", json.loads(json.dumps(fit_scoring(faces.map(torch.tensor), labels))))


def shown(damaged, look=0.0, seed=1):
    faces, labels = views(200, seed, look=look)
    view = (np.random.default_rng(seed).random(len(labels)) < damaged).astype(int)
    return faces.map(lambda own: own[np.arange(len(labels)), view]), labels


def errors(scorer, faces, labels):
    roc = Roc(scorer.pairs(pairs := all_pairs(labels), faces), pairs.same)
    return roc.eer(), 1 - roc.at_far(1e-3).tar


@pytest.fixture(scope="module")
def scorer():
    return fitted(300)


def test_every_way_to_score_gives_what_the_numpy_example_does(scorer):
    faces = shown(0.5)[0].select(slice(0, 40))
    faces.kappa[:2] = 1e-3, 1e7
    wanted = np.array(
        [
            [log_ratio(scorer.ratio, faces.mu[[a, b]], faces.kappa[[a, b]]) for b in range(40)]
            for a in range(40)
        ]
    )
    assert np.allclose(wanted, wanted.T) and np.allclose(
        scorer.matrix(*faces[:2], *faces[:2]), wanted
    )
    pairs, (mu, kappa, _) = all_pairs(np.arange(40)), faces.map(torch.tensor)
    assert np.allclose(scorer.pairs(pairs, faces), wanted[pairs.first, pairs.second])
    assert np.allclose(scorer.forward(mu[:, None], kappa[:, None], mu, kappa), wanted)


@pytest.mark.parametrize("queries", [1, 3, 70])
@pytest.mark.parametrize("spread", [0, 0.05, 2])
def test_the_best_matches_and_the_sketchs_shortlist_hold_those_of_brute_force(
    scorer, queries, spread, monkeypatch
):
    monkeypatch.setattr(scan, "_QUERIES_AT_ONCE", 32)
    monkeypatch.setattr(sketch, "_BLOCKS_A_RUN", 2)
    rng, faces = np.random.default_rng(0), views(400, 3)[0].map(lambda own: np.concatenate(own))
    faces = faces._replace(kappa=40 * rng.lognormal(0, spread, 3200)).map(np.float32)
    # Near-copies of the first query, which float16 cannot put in order.
    faces.mu[100:112] = faces.mu[0] + 0.003 * rng.normal(size=(12, DIM))
    faces.kappa[100:112], asked = faces.kappa[0], faces.select(slice(queries))
    blocks = [faces.select(slice(*ends)) for ends in pairwise([0, 5, 5, 1030, 3200])]
    a, b = (own.map(lambda column: torch.tensor(column).double()) for own in (asked, faces))
    wanted = scorer.forward(normalize(a.mu)[:, None], a.kappa[:, None], normalize(b.mu), b.kappa)
    kept = sketch.Sketch(scorer, blocks, "cpu")
    for k in (1, 7, 100):
        scores, entries = scorer.best(asked, blocks, k)
        assert np.allclose(scores, (top := wanted.topk(k)).values, atol=1e-4)
        assert np.allclose(np.take_along_axis(wanted.numpy(), entries, 1), scores, atol=1e-4)
        shortlist, tied = kept.shortlist(asked, k)
        assert not tied.any() and all(len({*row}) == k for row in entries)
        assert all(
            {*own} <= {*row} for own, row in zip(top.indices.numpy(), shortlist, strict=True)
        )


def test_a_group_with_a_knot_inside_may_hide_the_best_match(scorer):
    peak = torch.tensor([0, 0, 5.0, 0, 0, 1]).double().expand(6, 6)
    ratio = scorer.numbers._replace(means=0 * scorer.numbers.means, slope=1 + 0 * peak, offset=peak)
    kappa = np.r_[np.full(8192, 1e6), ratio.knots[:5].exp()]
    faces = FaceEmbedding(np.ones((len(kappa), DIM)), kappa)
    blocks = faces.select(slice(8192)), faces.select(slice(8192, None))
    peaked = build_scorer("llr", dict(ratio=ratio.stored()))
    assert peaked.best(faces.select([0]), blocks, 1)[1] == 8194


@pytest.mark.parametrize("labelled", [True, False])
def test_it_beats_the_cosine_on_mixed_faces_and_lets_few_more_strangers_in(scorer, labelled):
    scorer = scorer if labelled else fitted(1000, labelled=False, images=1)
    (faces, labels), clean = shown(0.5), shown(0)[0]
    found, plain = errors(scorer, faces, labels), errors(Cosine(), faces, labels)
    assert found[0] < 0.8 * plain[0] and found[1] < 0.7 * plain[1]
    strangers = (pairs := all_pairs(labels)).select(~pairs.same)
    for own, lowest, highest in ((scorer, 0, 3), (Cosine(), 20, np.inf)):
        threshold = np.quantile(own.pairs(strangers, clean), 0.999)
        assert lowest < 1000 * (own.pairs(strangers, faces) > threshold).mean() < highest


def test_its_number_is_about_a_log_likelihood_ratio(scorer):
    faces, labels = shown(0.5)
    scores = scorer.pairs(pairs := all_pairs(labels), faces)
    line = LogisticRegression(C=1e9, class_weight="balanced").fit(scores[:, None], pairs.same)
    assert line.coef_.item() == pytest.approx(1, abs=0.25) and abs(line.intercept_.item()) < 1


@pytest.mark.parametrize(("people", "images"), [(1, 8), (2, 4), (3, 30), (8, 1)])
def test_from_too_few_people_it_is_about_the_cosine(people, images):
    for damaged in (0, 0.5):
        faces, labels = shown(damaged)
        found = errors(fitted(people, False, images), faces, labels)
        assert np.less(found, np.add(errors(Cosine(), faces, labels), [0.003, 0.015])).all()


def test_adapting_removes_a_new_look_with_or_without_labels(scorer):
    (own, people), new = shown(0.2, 0.6, seed=2), shown(0.2, 0.6)
    before = errors(scorer, *new)
    for labels in (people, None):
        after = errors(adapted(scorer, own, labels), *new)
        assert after[0] < 0.8 * before[0] and after[1] < before[1]
    assert adapted(cosine := Cosine(), own) is cosine


def test_it_follows_its_model_into_another_space(scorer):
    faces, turn = shown(0.5)[0].select(slice(30)), special_ortho_group.rvs(DIM, random_state=0)
    turned = build_scorer("llr", dict(ratio=scorer.numbers.rotated(torch.tensor(turn)).stored()))
    sides = faces.mu @ turn, faces.kappa
    wanted = scorer.matrix(*faces[:2], *faces[:2])
    assert np.allclose(turned.matrix(*sides, *sides), wanted, atol=0.05)  # It is kept in float16.


def test_a_missing_or_damaged_fit_is_named(scorer):
    sides = shown(0)[0][:2] * 2
    for ratio, fault in ((None, "has no fit"), (dict(scorer.ratio, vectors="AAA"), "damaged")):
        with pytest.raises(InputError, match=fault):
            build_scorer("llr", dict(ratio=ratio)).matrix(*sides)


def test_the_logistic_fit_equals_scikit_learns():
    rng, same = np.random.default_rng(0), np.arange(3000) % 3 == 0
    columns = np.c_[rng.normal(size=(3000, 2)) + same[:, None] * [2, -1], np.ones(3000)]
    weights = np.where(same, 0.1 / same.sum(), 0.9 / (~same).sum())
    wanted = LogisticRegression(C=1e12, tol=1e-10).fit(columns[:, :2], same, weights)
    found = fit_logistic(torch.tensor(columns), same, share=0.1)
    assert np.allclose(found, [*wanted.coef_[0], wanted.intercept_[0] + np.log(9)], atol=1e-3)
