import itertools

import numpy as np
import pytest
import torch
from helpers import KAPPA, refusal, result, tiny_model, train, weights, write_config
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import roc_curve
from torch.nn.functional import normalize

from mmhyperface import models, vmf
from mmhyperface.apis import embed, load_model
from mmhyperface.baselines.methods import Lesson
from mmhyperface.datasets import sampler
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.sampler import PersonSampler
from mmhyperface.errors import InputError
from mmhyperface.models.losses import NaturalParameterLoss


def lesson(teachers=3, heads=1, step=0, progress=0.0):
    generator = torch.Generator().manual_seed(0)

    def unit(*shape):
        return normalize(torch.randn(*shape, 8, generator=generator), dim=-1)

    mu, classifier, each = unit(5).requires_grad_(), 12 * unit(7), unit(5, teachers)
    own = mu[:, None].expand(-1, heads, -1) if heads == 1 else unit(5, heads).requires_grad_()
    return Lesson(mu, own, each, classifier, torch.arange(5), step, progress)


def probabilities(embeddings, given, temperature=4):
    return softmax((embeddings @ given.classifier.T).detach().numpy() / temperature, axis=-1)


def hinton(given):
    """Each face's loss for each teacher, by SciPy: (b, n)."""
    teachers, student = (probabilities(x, given) for x in (given.teachers, given.mu[:, None]))
    return 16 * stats.entropy(teachers, student, axis=-1)


def used(method, steps=60):
    """Which teachers each step's loss is the mean over."""
    each, found = hinton(lesson()).mean(axis=0), []
    subsets = [s for size in (1, 2, 3) for s in itertools.combinations(range(3), size)]
    for step in range(steps):
        loss = method(lesson(step=step))["loss_kd"].item()
        found += [s for s in subsets if loss == pytest.approx(each[list(s)].mean(), rel=1e-5)]
    assert len(found) == steps
    return found


def test_mse_aims_at_the_direction_of_the_teachers_mean():
    given = lesson()
    cosine = torch.cosine_similarity(given.mu, given.teachers.sum(dim=1)).mean().item()
    assert models.EmbeddingMSE(3, 8)(given)["loss_mse"].item() == pytest.approx(2 - 2 * cosine)


def test_takd_is_hintons_loss_to_one_network():
    given = lesson(teachers=1)
    assert models.TAKD(1, 8)(given)["loss_kd"].item() == pytest.approx(hinton(given).mean(), 1e-5)
    with pytest.raises(InputError, match="one network"):
        models.TAKD(2, 8)


def test_dgkd_uses_all_its_trainers_but_a_random_one():
    assert set(used(models.DGKD(3, 8))) == {(0, 1), (0, 2), (1, 2)}
    assert set(used(models.DGKD(3, 8, drop=0), 3)) == {(0, 1, 2)}


def test_eff_kd_uses_one_teacher_a_step():
    in_turn, switched = (used(models.EffKD(3, 8, order)) for order in ("in_turn", "switched"))
    assert in_turn == [(0,), (1,), (2,)] * 20 != switched and set(switched) == set(in_turn)


def test_meals_student_climbs_the_loss_that_its_discriminator_descends():
    method, given = models.MEAL(3, 8), lesson()
    assert set(used(method)) == {(0,), (1,), (2,)}
    before = method(given)["loss_adversarial"]
    before.backward()
    stepped = given._replace(mu=given.mu - 0.5 * given.mu.grad)
    assert method(stepped)["loss_adversarial"] > before
    torch.optim.SGD(method.parameters(), 0.1).step()
    assert method(given)["loss_adversarial"] < before


@pytest.mark.parametrize("tolerance", [1 / 3, 0.4, 1.0])
def test_ae_kd_finds_the_shortest_gradient_within_its_tolerance(tolerance):
    given = lesson()
    given.teachers[:, 0] = normalize(given.mu.detach() + 0.5 * given.teachers[:, 0], dim=-1)
    teachers, student = (probabilities(x, given) for x in (given.teachers, given.mu[:, None]))
    grid = np.array([(a, b, 120 - a - b) for a in range(121) for b in range(121 - a)]) / 120
    grid = grid[grid.max(axis=1) <= tolerance + 1e-9]
    best = grid[np.square(np.einsum("gn,bnc->gbc", grid, student - teachers)).sum((1, 2)).argmin()]
    assert best[0] == pytest.approx(tolerance) or tolerance == 1
    found = models.AEKD(3, 8, tolerance)(given)["loss_kd"].item()
    assert found == pytest.approx((hinton(given) @ best).mean(), rel=0.02)


def test_ca_mkd_trusts_the_teacher_that_is_right_about_each_face():
    given, method = lesson(), models.CAMKD(3, 8)
    given.teachers[range(5), [0, 1, 2, 0, 1]] = given.classifier[:5] / 12
    errors = -np.log(probabilities(given.teachers, given)[range(5), :, range(5)])
    trust = (1 - softmax(errors, axis=1)) / 2
    assert trust.argmax(axis=1).tolist() == [0, 1, 2, 0, 1]
    losses = method(given)
    assert losses["loss_kd"].item() == pytest.approx((trust * hinton(given)).sum(1).mean(), 1e-5)
    # The maps start as the identity, so the feature term starts with equal weights.
    distance = (given.mu[:, None] - given.teachers).square().sum(dim=-1).mean().item()
    assert losses["loss_feature"].item() == pytest.approx(distance)


def test_hydras_heads_learn_the_mean_and_then_a_teacher_each():
    for progress in (0.4, 0.6):
        given = lesson(heads=3, progress=progress)
        teachers, heads = (probabilities(x, given) for x in (given.teachers, given.heads))
        targets = teachers.mean(axis=1, keepdims=True) if progress < 0.5 else teachers
        wanted = 16 * stats.entropy(targets, heads, axis=-1).mean()
        assert models.Hydra(3, 8)(given)["loss_kd"].item() == pytest.approx(wanted, rel=1e-5)


def test_the_squared_reading_of_bea_kd_is_least_at_the_bea_statistic():
    mu, kappa = lesson().teachers, torch.rand(5, 3) * 50
    target, loss = vmf.fuse(mu, kappa, "mean"), NaturalParameterLoss()
    wanted = (9 * mu[:, 0] - (kappa[..., None] * mu).mean(dim=1)).square().sum(dim=-1).mean() / 64
    assert loss(mu[:, 0], torch.full((5,), 9.0), *target).item() == pytest.approx(wanted.item())
    assert loss(*target, *target) == 0


def test_pfes_losses_are_their_scores_over_same_person_pairs():
    mu, labels, precision = (
        lesson().mu.detach(),
        torch.tensor([0, 1, 0, 0, 2]),
        1 + 9 * torch.rand(5, 8),
    )
    pairs, loss = [(0, 2), (0, 3), (2, 3)], models.PairwiseMLSLoss()
    sigma = (1 / precision).numpy()
    gaussian = [
        stats.norm.logpdf(mu[a], mu[b], np.sqrt(sigma[a] + sigma[b])).sum() for a, b in pairs
    ]
    assert models.PFEGHead((4, 2, 2), 8).loss(mu, precision, labels).item() == pytest.approx(
        -np.mean(gaussian) / 8 - np.log(2 * np.pi) / 2, abs=1e-5
    )
    kappa = precision[:, 0]
    spherical = [vmf.mutual_likelihood(mu[a], kappa[a], mu[b], kappa[b]) for a, b in pairs]
    assert loss(mu, kappa, labels).item() == pytest.approx(-np.mean(spherical) / 8, abs=1e-5)
    with pytest.raises(InputError, match="PersonSampler"):
        loss(mu, kappa, torch.arange(5))


def test_runs_of_one_person_are_dealt_whole_to_each_process(data, monkeypatch):
    dataset = FaceDataset(str(data / "train"))
    alone, shares = list(PersonSampler(dataset, seed=1)), []
    for rank in (0, 1):
        monkeypatch.setattr(sampler, "get_dist_info", lambda rank=rank: (rank, 2))
        shares.append(np.array(list(PersonSampler(dataset, seed=1))).reshape(-1, 4, 2))
    assert np.array_equal(np.stack(shares, axis=1).reshape(-1, 2), alone) and len(set(alone)) == 96
    people = dataset.faces.labels[[index for index, _ in alone]].reshape(-1, 4)
    assert (people == people[:, :1]).all() and np.bincount(people[:, 0]).tolist() == [2] * 12


def test_pfe_g_is_trained_fused_and_scored_as_gaussians(data, trained, tmp_path):
    head = dict(KAPPA, type="PFEGHead", out_channels=16)
    settings = {"train_dataloader.sampler.type": "PersonSampler", "load_from": str(trained.first)}
    path = train(tmp_path / "g.py", data, tiny_model(kappa_head=head), **settings)
    model, faces = load_model(path), FaceDataset(str(data / "test"))
    images = next(faces.probe(25))["inputs"]
    with torch.no_grad():
        (a, p, _), (b, q, _) = model(images), model(images.flip(-1))
    e = embed(model, data / "test")
    assert "kappa" not in e and np.allclose(e["precision"], (p + q) / 2)
    assert np.allclose(e["mu"], normalize((p * a + q * b) / (p + q)), atol=1e-6)
    first, second = np.triu_indices(25, 1)
    spread = np.sqrt(1 / e["precision"][first] + 1 / e["precision"][second])
    scores = stats.norm.logpdf(e["mu"][first], e["mu"][second], spread).sum(axis=1)
    far, tar, _ = roc_curve(first // 5 == second // 5, scores, drop_intermediate=False)
    figures = result(
        "test", tmp_path / "g.py", path, "--cfg-options", "test_evaluator.analysis.rejection=True"
    )
    assert (
        figures["pfe/tar@far=1e-02"] == tar[far <= 0.01].max()
        and "pfe/rejection_area@by=pfe" in figures
    )
    assert "cannot fuse" in refusal("embed", path, path, data / "test", "--out", tmp_path / "e.npz")


def distiller(members, method, **student):
    teacher = dict(type="BEATeacher", members=[str(member) for member in members])
    return dict(
        type="BaselineDistiller",
        student=tiny_model(**student),
        teacher=teacher,
        method=dict(type=method),
    )


@pytest.mark.slow
def test_a_method_with_weights_resumes_exactly_and_a_cache_serves_all_methods(
    data, trained, tmp_path
):
    model = dict(
        distiller(trained.members, "MEAL"), cache=dict(path=str(tmp_path / "cache"), views=2)
    )
    whole = train(tmp_path / "a.py", data, model, **{"train_cfg.max_epochs": 2})
    flags = "--resume", whole.with_name("epoch_1.pth")
    resumed = train(tmp_path / "b.py", data, model, *flags, **{"train_cfg.max_epochs": 2})
    assert all(torch.equal(value, weights(resumed)[key]) for key, value in weights(whole).items())
    assert load_model(whole).space_id == load_model(trained.first).space_id

    hydra = distiller(
        trained.members, "Hydra", neck=dict(type="HydraNeck", heads=2, out_channels=16)
    )
    slow = {"optim_wrapper.optimizer": dict(type="SGD", lr=0.02)}
    online = weights(train(tmp_path / "c.py", data, hydra, **slow))
    cached = weights(train(tmp_path / "d.py", data, dict(hydra, cache=model["cache"]), **slow))
    assert not torch.equal(*online["neck.heads"]) and torch.allclose(
        online["neck.heads"], cached["neck.heads"], atol=1e-3
    )
    swapped = dict(
        distiller(trained.members[::-1], "Hydra", neck=hydra["student"]["neck"]),
        cache=model["cache"],
    )
    assert "other teachers" in refusal("train", write_config(tmp_path / "e.py", data, swapped))
    assert "HydraNeck" in refusal(
        "train", write_config(tmp_path / "f.py", data, distiller(trained.members, "Hydra"))
    )
