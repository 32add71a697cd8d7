"""A user's own score, fusion rule, loss and κ head, wherever they are used."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    random_images,
    refusal,
    result,
    tiny_distiller,
    tiny_model,
    train,
    weights,
    write_config,
)
from layouts import write
from processes import on_ranks
from scipy.special import ive
from torch import nn

from mmhyperface import apis, vmf
from mmhyperface.errors import InputError
from mmhyperface.models import BEATeacher
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.structures.embedding import FaceEmbedding


def part(name, forward=None, base=nn.Module, **more):
    members = dict(more, forward=forward) if forward else more
    MODELS.register_module(name, force=True, module=type(name, (base,), members))
    return name


def surest(_, mu, kappa):
    best = kappa.max(dim=1)
    return mu[torch.arange(mu.shape[0]), best.indices], best.values


BACKWARDS = part("Backwards", lambda _, mu_a, kappa_a, mu_b, kappa_b: -(mu_a * mu_b).sum(dim=-1))
RAW_MLS = part("RawMLS", lambda _, *faces: vmf.mutual_likelihood(*faces))
SUREST = part("Surest", surest)


def embedded(model, faces, out):
    result("embed", model, faces, "--out", out)
    return dict(np.load(out))


def test_an_odd_score_takes_effect_in_every_benchmark(trained, data, tmp_path):
    file, others = tmp_path / "e.npz", tmp_path / "others.npz"
    faces, strangers = (
        embedded(trained.student, data / n, f) for n, f in [("test", file), ("train", others)]
    )
    cosines, people = faces["mu"] @ faces["mu"].T, np.arange(25) // 5
    same, (first, second) = people[:, None] == people, np.triu_indices(25, 1)
    names, odd = faces["names"], dict(similarity=BACKWARDS, resamples=0, fars=[0.1])

    def threshold(scores):
        return pytest.approx(np.sort(scores)[::-1][len(scores) // 10], abs=1e-5)

    rows = [(names[a], names[b], int(same[a, b])) for a, b in zip(first, second, strict=True)]
    on_pairs = apis.score(file, pairs=write(tmp_path / "pairs.txt", rows), **odd)
    rows = [(a, b, int(same[a, b])) for a, b in zip(first, second, strict=True)]
    on_ijb = apis.score(
        file,
        ijb_templates=write(tmp_path / "t.txt", [(name, n, n) for n, name in enumerate(names)]),
        ijb_pairs=write(tmp_path / "p.txt", rows),
        ijb_galleries=[write(tmp_path / "g.csv", [(n, n // 5) for n in range(0, 25, 5)], ",")],
        ijb_probes=write(tmp_path / "q.csv", [(n, n // 5) for n in range(1, 25, 5)], ","),
        **odd,
    )
    for found in (on_pairs, on_ijb):
        assert found["similarity"] == BACKWARDS and found["eer"] > 0.7
        assert found["thresholds"]["1e-01"] == threshold(-cosines[np.triu(~same)])
    furthest = cosines[1::5, ::5].argmin(axis=1)
    assert on_ijb["identification"]["rank"]["1"] == (furthest == np.arange(5)).mean() < 0.3

    on_megaface, across = apis.score(file, megaface=others, **odd), -faces["mu"] @ strangers["mu"].T
    hits = -cosines >= across.max(axis=1, keepdims=True)
    assert on_megaface["rank"]["1"] == hits[same & ~np.eye(25, dtype=bool)].mean()
    assert on_megaface["thresholds"]["1e-01"] == threshold(across.ravel())

    metrics = [
        dict(type="MLSMetric", prefix="pairs"),
        dict(
            type="IJBMetric",
            prefix="ijb",
            templates=str(tmp_path / "t.txt"),
            pairs=str(tmp_path / "p.txt"),
        ),
    ]
    metrics = [dict(own, sets=["facescrub"]) for own in metrics] + [dict(type="MegaFaceMetric")]
    sets = dict(facescrub=str(data / "test"), megaface=str(data / "train"))
    settings = {
        "test_evaluator": [dict(own, **odd) for own in metrics],
        "test_dataloader.dataset": dict(_delete_=True, type="FaceSets", sets=sets),
    }
    figures = result("test", write_config(tmp_path / "c.py", data, **settings), trained.student)
    for name in ("pairs", "ijb"):
        assert figures[f"{name}/facescrub/Backwards/eer"] == pytest.approx(
            on_pairs["eer"], abs=0.01
        )
    assert figures["Backwards/rank1"] == on_megaface["rank"]["1"] < figures["cosine/rank1"]


def test_a_model_keeps_its_score_for_verify_galleries_files_and_exports(calibrated, data, tmp_path):
    model, photos = tmp_path / "odd.pth", sorted(data.glob("test/p20/*"))[:2]
    asked = result("verify", calibrated.model, *photos, "--similarity", BACKWARDS)
    assert asked["score"] == pytest.approx(-asked["cosine"]) and asked["threshold"] is None
    flags = "--similarity", BACKWARDS, "--far", 0.05, "--reject", 0, "--out", model
    made = result("calibrate", calibrated.model, calibrated.faces, *flags)
    kept = result("verify", model, *photos)
    assert kept["score"] == asked["score"] and kept["decision"] != "same"
    scorer = apis.load_scorer(model, flip=True)
    assert kept["threshold"] == scorer.threshold == made["with_mirror"]["threshold"]

    faces = embedded(model, data / "test", tmp_path / "e.npz")
    result("pairs", data / "test", "--out", tmp_path / "pairs.txt")
    for given in (tmp_path / "e.npz", apis.embed(apis.load_model(model), data / "test")):
        assert apis.score(given, pairs=tmp_path / "pairs.txt")["similarity"] == BACKWARDS

    gallery = tmp_path / "g.gallery"
    result("gallery", "enrol", model, gallery, data / "test")
    result("gallery", "calibrate", model, gallery, data / "train", "--fpir", 0.1)
    matches = result("gallery", "search", model, gallery, photos[0])["photos"][0]["matches"]
    sums = (faces["kappa_raw"][:, None] * faces["mu"]).reshape(5, 5, -1).sum(axis=1)
    wanted = -(sums / np.linalg.norm(sums, axis=1, keepdims=True)) @ faces["mu"][0]
    assert [own["person"] for own in matches] == [f"p2{n}" for n in np.argsort(-wanted)]
    assert [own["score"] for own in matches] == pytest.approx(np.sort(wanted)[::-1], abs=1e-5)
    result("gallery", "remove", gallery, "p24")  # This renews the threshold, with no model.
    assert result("gallery", "list", gallery)["threshold"] < 1

    result("export", model, "--out", tmp_path / "odd.onnx")
    assert apis.load_scorer(tmp_path / "odd.onnx").name == BACKWARDS


def test_the_fast_ways_of_a_scorer_agree_with_a_users_plain_module(monkeypatch):
    monkeypatch.setattr("mmhyperface.scoring.scorer._NUMBERS_AT_ONCE", 1 << 10)
    rng = np.random.default_rng(0)
    a, b = (FaceEmbedding(rng.normal(size=(n, 8)), rng.lognormal(3, 1, n)) for n in (37, 210))
    a, b = (own._replace(mu=own.mu / np.linalg.norm(own.mu, axis=1)[:, None]) for own in (a, b))
    terms = a.kappa[:, None, None] * a.mu[:, None] + b.kappa[:, None] * b.mu
    log_c = lambda k: 3 * np.log(k) - 4 * np.log(2 * np.pi) - np.log(ive(3, k)) - k  # noqa: E731
    mls = log_c(a.kappa)[:, None] + log_c(b.kappa) - log_c(np.linalg.norm(terms, axis=-1))
    tables = {"mls": mls, RAW_MLS: mls, "cosine": a.mu @ b.mu.T, BACKWARDS: -a.mu @ b.mu.T}
    for name, wanted in tables.items():
        scorer, floor = build_scorer(name), np.quantile(wanted, 0.9, axis=1)
        assert np.allclose(scorer.matrix(*a[:2], *b[:2]), wanted)
        scores, entries = scorer.best(a, [b.select(slice(100)), b.select(slice(100, None))], 7)
        assert np.array_equal(entries, np.argsort(-wanted, axis=1)[:, :7])
        assert np.allclose(scores, np.take_along_axis(wanted, entries, axis=1))
        rows, scores = map(torch.cat, zip(*scorer.above(a, b, torch.tensor(floor)), strict=True))
        sums = np.where(wanted >= floor[:, None], wanted, 0).sum(axis=1)
        assert np.allclose(np.bincount(rows, scores), sums, atol=1e-3)


def test_a_models_scorer_takes_raw_kappa_and_gives_the_scores_of_verify(calibrated, data):
    scorer, photos = apis.load_scorer(calibrated.model), sorted(data.glob("test/*/0.png"))[:2]
    inferencer = apis.FaceInferencer(calibrated.model, flip=False)
    mu, kappa = (np.array([f[key] for f in inferencer(photos)]) for key in ("mu", "kappa_raw"))
    found = inferencer.verify(*photos)
    assert scorer.matrix(mu[:1], kappa[:1], mu, kappa)[0, 1] == pytest.approx(found["score"])
    assert scorer.threshold == found["threshold"] and scorer.tempering != (1, 1)
    with pytest.raises(InputError, match="matrix takes"):
        scorer.matrix(mu, kappa[:1], mu, kappa)


def test_a_gallery_and_a_benchmark_pool_by_one_rule(calibrated, data, tmp_path):
    names = embedded(calibrated.model, data / "test", tmp_path / "e.npz")["names"]
    # The first template is p20's five images; the others are one image each.
    rows = [(name, 0, n) for n, name in enumerate(names[:5])] + [(names[n], n, n) for n in (5, 10)]
    rows.append((names[0], 1, 0))
    lists = dict(ijb_templates=rows, ijb_pairs=[(0, 1, 1), (0, 5, 0), (0, 10, 0)])
    files = {key: write(tmp_path / f"{key}.txt", own) for key, own in lists.items()}
    found = apis.score(tmp_path / "e.npz", **files, fars=[0.5], resamples=0)
    gallery = apis.Gallery(tmp_path / "g", apis.FaceInferencer(calibrated.model))
    gallery.enrol(data / "test/p20", "p20")
    answers = gallery.search([data / "test" / names[n] for n in (5, 10)])
    lower = min(answer["matches"][0]["score"] for answer in answers)
    assert found["thresholds"]["5e-01"] == pytest.approx(lower, abs=1e-3)


def distiller(trained, cache=None, **teacher):
    model = tiny_distiller(trained.members)
    model["teacher"].update(teacher)
    return dict(model, cache=cache and dict(path=str(cache), views=1))


def test_a_rule_gives_another_student_with_a_cache_or_without(trained, data, tmp_path):
    rule = dict(fusion=dict(type=SUREST))
    members = [
        Path(shutil.copy(path, tmp_path / f"m{n}.pth")) for n, path in enumerate(trained.members)
    ]
    own = SimpleNamespace(members=members)
    runs = dict(a=distiller(own), b=distiller(own, **rule))
    runs.update(c=distiller(own, tmp_path / "bea"), d=distiller(own, tmp_path / "surest", **rule))
    a, b, c, d = (
        weights(train(tmp_path / f"{name}.py", data, model))["neck.fc.weight"]
        for name, model in runs.items()
    )
    assert not torch.allclose(a, b, atol=1e-3) and not torch.allclose(c, d, atol=1e-3)
    said = json.loads((tmp_path / "surest/cache.json").read_text())["teacher"]["rule"]
    assert said == dict(type="BEATeacher", **rule)

    def refused(cache, **teacher):
        return refusal(
            "train",
            write_config(tmp_path / "e.py", data, distiller(own, tmp_path / cache, **teacher)),
        )

    assert "another fusion rule" in refused("bea", **rule)
    assert "another type of teacher" in refused("bea", type=part("Mine", base=BEATeacher))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MODELS.get(SUREST), "forward", lambda _, mu, kappa: (mu[:, 0], kappa[:, 0]))
        assert "other results under the same name" in refused("surest", **rule)
    for path in members:
        path.unlink()
    assert "another fusion rule" in refused("surest")


def test_a_rule_serves_alike_in_test_ensemble_and_export(trained, crowd, data, tmp_path):
    saved, images = tmp_path / "both.pth", random_images(6)
    members = trained.members[0], trained.student  # These are quick to export.
    result("ensemble", *members, "--data", crowd / "val", "--fusion", SUREST, "--out", saved)
    result("export", saved, "--out", tmp_path / "both.onnx")
    with torch.no_grad():
        each = [apis.load_model(path)(images) for path in members]
        mu, kappa = (torch.stack([own[n] for own in each], dim=1) for n in (0, 1))
        wanted = surest(None, mu, kappa * weights(saved)["weights"])
        for model in (BEATeacher([saved]), *map(apis.load_model, [saved, tmp_path / "both.onnx"])):
            torch.testing.assert_close(model(images)[:2], wanted, atol=1e-3, rtol=1e-2)

    plain = write_config(tmp_path / "plain.py", data)
    ruled = write_config(tmp_path / "ruled.py", data, distiller(trained, fusion=dict(type=SUREST)))
    by_bea, by_config = (result("test", config, *trained.members) for config in (plain, ruled))
    assert by_bea != by_config == result("test", plain, *trained.members, "--fusion", SUREST)


class Bare(nn.Linear):
    """A κ head with nothing but ``forward``."""

    def __init__(self, in_shape):
        super().__init__(in_shape[0], 1)

    def forward(self, features, norm):
        return 20 * super().forward(features.mean(dim=(2, 3))).squeeze(1).exp()


MODELS.register_module(module=Bare, force=True)
MU_ALONE = part(
    "MuAlone",
    lambda _, mu, kappa, to, to_kappa: dict(loss_a=-(mu * to).sum(), size=kappa.mean().detach()),
)


def _train_with_parts(config):
    return apis.train(config, options=dict(launcher="pytorch"))


def test_a_bare_head_and_a_loss_of_terms_train(trained, data, tmp_path):
    head = dict(type="Bare")
    alone = train(
        tmp_path / "k.py", data, tiny_model(kappa_head=head), load_from=str(trained.first)
    )
    assert apis.load_model(alone)(random_images(2)).kappa.shape == (2,)
    # On two processes, every weight needs a gradient, and this loss gives κ's none.
    model = dict(tiny_distiller(trained.members, kappa_head=head), loss=dict(type=MU_ALONE))
    last = on_ranks(2, _train_with_parts, write_config(tmp_path / "s.py", data, model))
    logged = torch.load(last)["message_hub"]["log_scalars"]
    assert torch.equal(logged["train/loss"][0], logged["train/distill.loss_a"][0])
    assert "train/distill.size" in logged


@pytest.mark.parametrize(
    ("role", "forward", "fault"),
    [
        ("kappa_head", None, "a method forward(features, norm)"),
        ("kappa_head", lambda _, x: x, "has forward(x), and needs forward(features, norm)"),
        ("kappa_head", lambda _, x, norm: norm[:, None], "a tensor of (4,), not (4, 1)"),
        ("kappa_head", lambda _, x, norm: -norm, "a positive κ"),
        ("loss", lambda _, mu, to: mu, "needs forward(mu, kappa, target_mu, target_kappa)"),
        ("loss", lambda _, *x: dict(mu=x[0].sum()), "'loss' in their name"),
        ("loss", lambda _, *x: (x[0], x[1]), "as a tensor, not a tuple"),
        ("fusion", lambda _, mu, kappa: mu[:, 0], "two tensors"),
        ("fusion", lambda _, mu, kappa: (mu[:, 0], kappa), "kappa as a tensor of (5,)"),
        ("scorer", lambda _, a, b: a, "needs forward(mu_a, kappa_a, mu_b, kappa_b)"),
    ],
)
def test_a_broken_contract_is_named(role, forward, fault, trained, data, tmp_path):
    model, config = tiny_distiller(trained.members), dict(type=part("Broken", forward))
    dict(loss=model, fusion=model["teacher"]).get(role, model["student"])[role] = config
    message = refusal("train", write_config(tmp_path / "c.py", data, model))
    assert fault in message and "Broken" in message


def test_a_score_that_is_unknown_or_breaks_its_contract_is_named():
    faces = dict(names=["a/1", "a/2"], mu=np.eye(2, 4)), FaceEmbedding(np.eye(2, 4))
    with pytest.raises(InputError, match=r"no similarity 'os\.system'.*--custom-imports"):
        apis.score(faces[0], similarity="os.system")
    summed = part("Summed", lambda _, mu_a, kappa_a, mu_b, kappa_b: (mu_a * mu_b).sum())
    for name, fault in [(summed, "one score a pair"), (RAW_MLS, "reads a κ")]:
        with pytest.raises(InputError, match=fault):
            build_scorer(name).matrix(*faces[1][:2], *faces[1][:2])


RULE = """
import torch
from mmhyperface.registry import MODELS

@MODELS.register_module()
class First(torch.nn.Module):
    def forward(self, mu, kappa):
        return mu[:, 0], kappa[:, 0]
"""


@pytest.mark.slow
def test_custom_imports_reach_the_config_that_distil_saves(trained, crowd, tmp_path, monkeypatch):
    (tmp_path / "my_rule.py").write_text(RULE)
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--custom-imports", "my_rule", "--fusion", "First", "--epochs", 1
    given = *trained.members, "--data", crowd / "val", "--student", trained.first
    done = result("distil", *given, *flags, "--out", tmp_path / "s.pth")
    on_ranks(1, result, "train", done["config"], "--work-dir", tmp_path / "again")


def test_compare_takes_finished_models_alone(trained, data, tmp_path):
    rows = dict(first=[str(trained.first)], student=[str(trained.student)])
    tests = dict(own=dict(dataset=dict(type="FaceDataset", data_root=str(data / "test"))))
    (tmp_path / "plan.py").write_text(f"rows = {rows}\ntests = {tests}\nreference = 'first'")
    found = result("compare", tmp_path / "plan.py", "--work-dir", tmp_path / "out")["tests"]["own"]
    alone = result("test", write_config(tmp_path / "c.py", data), trained.student)
    assert found["student"]["cosine/eer"]["mean"] == pytest.approx(alone["cosine/eer"])
