import numpy as np
import pytest
import torch
from helpers import (
    random_images,
    refusal,
    result,
    run,
    tiny_distiller,
    train,
    write_config,
    write_people,
)
from scipy.stats import ortho_group
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.apis import embed, load_model
from mmhyperface.errors import InputError
from mmhyperface.fusion.rotation import procrustes
from mmhyperface.fusion.weighting import best_weights, contributions
from mmhyperface.models import BEATeacher
from mmhyperface.models.storage import load_recognizer, save_recognizer
from mmhyperface.people.pairs import sample_pairs


def noisy_members(*levels):
    labels = np.arange(300).repeat(4)
    people = torch.randn(300, 32)[labels]
    vectors = torch.stack([people + level * torch.randn_like(people) for level in levels], dim=1)
    return sample_pairs(labels, 5000, np.random.default_rng(0)), vectors


def test_a_rotation_into_more_dimensions_is_found_and_keeps_every_angle():
    points, turn = (
        torch.randn(60, 8).double(),
        torch.tensor(ortho_group.rvs(20, random_state=0)[:8]),
    )
    torch.testing.assert_close(procrustes(points, points @ turn), turn)
    torch.testing.assert_close(procrustes(points @ turn, points), turn.T)


def test_members_with_independent_noise_are_weighed_by_the_inverse_of_its_variance():
    pairs, vectors = noisy_members(1.5, 2.1, 3, 30)
    weights = best_weights(pairs, normalize(vectors, dim=-1), vectors.norm(dim=-1))
    wanted = torch.tensor([1.5, 2.1, 3, 30]) ** -2
    torch.testing.assert_close(weights / weights.sum(), wanted / wanted.sum(), atol=0.05, rtol=0)


def test_a_saved_ensemble_is_the_weighted_sum_of_its_unchanged_members(strangers, joined, data):
    ensemble, images = load_model(joined["out"]), random_images(5)
    assert joined["had_kappa"] == [False, True, False] and joined["judged_by"] == "clusters"
    assert (ensemble.dim, ensemble.space_id) == (16, load_model(strangers[1]).space_id)
    total = 0
    for path, member, weight in zip(strangers, ensemble.members, joined["weights"], strict=True):
        before, now = load_model(path)(images), member(images)
        torch.testing.assert_close(now.mu @ now.mu.T, before.mu @ before.mu.T, atol=1e-4, rtol=0)
        total = total + weight * now.kappa[:, None] * now.mu / 3
    mu, kappa, _ = ensemble(images)
    torch.testing.assert_close(mu * kappa[:, None], total)
    assert ensemble.scorer.tempering._asdict() == joined["tempering"] != dict(scale=1, power=1)


def test_a_weak_member_does_not_drag_the_others_down():
    labels, noise = np.arange(600) // 4, torch.tensor([1.2, 1.2, 8])[:, None]
    mu = torch.randn(150, 1, 32)[labels] + noise * torch.randn(600, 3, 32)
    mu, kappa = torch.nn.functional.normalize(mu, dim=-1), torch.ones(600, 3)
    pairs = sample_pairs(labels, 5000, np.random.default_rng(0))
    figures = contributions(pairs, mu, kappa * best_weights(pairs, mu, kappa), vmf.fuse)
    assert figures["shares"][2] < 0.15 and figures["eer"] < min(figures["equal"], *figures["alone"])


def test_the_best_member_gets_the_largest_share_and_a_small_space_can_be_kept(
    strangers, crowd, tmp_path
):
    flags = "--data", crowd / "flat", "--val", crowd / "val", "--space", strangers[0]
    done = result("ensemble", *strangers, *flags, "--out", tmp_path / "e.pth")
    figures = done["figures"]["mixed"]
    assert done["judged_by"] == "labels" and done["space_id"] == load_model(strangers[0]).space_id
    assert np.argmax(figures["shares"]) == np.argmin(figures["alone"])
    assert figures["fixed"] < min(figures["alone"])
    assert embed(load_model(tmp_path / "e.pth"), crowd / "val")["mu"].shape[1] == 8


@pytest.mark.slow
def test_a_saved_ensemble_works_wherever_a_model_does(joined, trained, crowd, data, tmp_path):
    model, faces = joined["out"], crowd / "val"
    result("calibrate", model, faces, "--far", 0.01, "--out", calibrated := tmp_path / "c.pth")
    assert result("verify", calibrated, *sorted(faces.glob("*/*"))[:2])["threshold"]
    result("publish", calibrated, "--out", tmp_path / "p.pth")
    assert result("gallery", "enrol", tmp_path / "p.pth", tmp_path / "g", faces)["people"] == 20
    flags = data / "test", "--samples", 200, "--out", tmp_path / "u.csv"
    assert result("uncertainty", model, *flags)["members"] == 3
    result("report", model, data / "test", "--out", tmp_path / "report")
    assert (tmp_path / "report/figures/angles.png").is_file()
    assert result("test", write_config(tmp_path / "t.py", data), model)

    result("fit-kappa", model, faces, "--out", again := tmp_path / "k.pth")
    result("align", again, "--to", trained.student, "--data", faces, "--out", tmp_path / "a.pth")
    paths = tmp_path / "a.pth", tmp_path / "e.onnx"
    result("export", paths[0], "--out", paths[1])
    wanted, found = (embed(load_model(path), data / "test") for path in paths)
    assert all(np.allclose(found[k], wanted[k], 1e-3, 1e-3) for k in ("mu", "kappa"))
    flags = "--data", faces, "--out", tmp_path / "nested.pth"
    result("ensemble", model, trained.student, *flags)
    assert load_model(tmp_path / "nested.pth")(random_images(2)).kappa.shape == (2,)


def test_a_teacher_in_a_config_is_fitted_as_the_command_fits_it(strangers, joined, crowd, tmp_path):
    model = tiny_distiller(strangers)
    model["teacher"]["weights"] = "auto"
    where = {"train_dataloader.dataset.data_root": str(crowd / "flat")}
    student = train(tmp_path / "c.py", crowd, model, **where)
    (saved,) = student.parent.glob("ensemble_*.pth")
    images, written = random_images(3), saved.stat().st_mtime_ns
    torch.testing.assert_close(load_model(saved)(images), load_model(joined["out"])(images))
    assert load_model(student).space_id == joined["space_id"]
    result("cache", tmp_path / "c.py", "--out", tmp_path / "cache", "--views", 1)
    assert saved.stat().st_mtime_ns == written


def test_given_weights_multiply_kappa_and_name_another_teacher(trained):
    teacher, images = BEATeacher(trained.members, weights=[3, 1]), random_images(4)
    first, second = (own.mu * own.kappa[:, None] for own in teacher.embed_members(images))
    mu, kappa, _ = teacher(images)
    torch.testing.assert_close(mu * kappa[:, None], 0.75 * first + 0.25 * second)
    others = BEATeacher(trained.members), BEATeacher(trained.members, weights=[1, 3])
    assert all(other.identity() != teacher.identity() for other in others)
    for weights in ([1], [1, 0], [1, float("nan")], "best"):
        with pytest.raises(InputError, match="'auto' or 2 positive numbers"):
            BEATeacher(trained.members, weights=weights)


def test_faces_in_which_nobody_occurs_twice_still_give_weights(strangers, tmp_path):
    faces = write_people(tmp_path / "faces", range(500, 560), 1)
    status, out, _ = run("ensemble", *strangers[:2], "--data", faces, "--out", tmp_path / "e.pth")
    assert status == 0 and "against their damaged copies" in out and "It adds" in out


def test_bad_input_is_refused_before_the_long_work(strangers, trained, crowd, data, tmp_path):
    def refused(*arguments, faces=crowd / "flat"):
        status, _, log = run("ensemble", *arguments, "--data", faces, "--out", tmp_path / "e.pth")
        assert status == 1 and "Running the model" not in log
        return log

    assert "5 faces cannot fix a rotation in 16" in refused(*strangers, faces=data / "test/p20")
    source = strangers[2].with_suffix(".pth")
    assert "plain.pth is a duplicate of" in refused(*strangers, source)
    flat = load_recognizer(trained.first)
    flat.neck.fc.weight.data.zero_()
    save_recognizer(tmp_path / "flat.pth", flat)
    assert "flat.pth have collapsed" in refused(strangers[1], tmp_path / "flat.pth")
    assert "--val needs 4" in refused(*strangers, "--val", crowd / "flat")
    assert "Name one of" in refused(*strangers, "--space", trained.student)
    assert "two models or more" in refused(strangers[0])
    assert "mmhyperface ensemble" in refusal("embed", *strangers, data, "--out", tmp_path / "x.npz")
