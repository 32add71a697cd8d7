import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import KAPPA, random_images, refusal, result, run, tiny_distiller, tiny_model, weights
from processes import distributed
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from mmhyperface.apis import embed, load_config, load_model, open_faces
from mmhyperface.baselines.adadistill import AdaDistillLoss
from mmhyperface.datasets import FaceDataset, UnsureSampler
from mmhyperface.distillation import centers, comparison, teaching
from mmhyperface.distillation.centers import who_is_who
from mmhyperface.engine import AnchorHook, FaceTrainLoop
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.models import FaceRecognizer
from mmhyperface.models.losses import DirectionLoss, VMFKLLoss
from mmhyperface.registry import MODELS

BOLD = "--cfg-options", "optim_wrapper.optimizer.lr=0.01"


def command(joined, strangers, crowd, folder, *flags):
    given = "--data", crowd / "flat", "--student", strangers[0], "--epochs", 4
    given += "--space", joined["out"]
    return "distil", joined["out"], *given, "--out", folder / "student.pth", *flags


def lenient():
    """Twenty held-out faces measure an EER only to a few points."""
    return mock.patch.object(comparison, "_TIE", 0.1)


@pytest.fixture(scope="module")
@lenient()
def distilled(joined, strangers, crowd, tmp_path_factory):
    return result(*command(joined, strangers, crowd, tmp_path_factory.mktemp("distil"), *BOLD))


def test_a_smaller_finished_student_ends_in_the_teachers_space_with_a_tempered_kappa(
    distilled, joined, crowd
):
    student, teacher = load_model(distilled["out"]), load_model(joined["out"])
    assert (student.space_id, student.dim) == (teacher.space_id, 16)
    own, wanted = (embed(model, crowd / "val") for model in (student, teacher))
    assert (own["mu"] * wanted["mu"]).sum(axis=1).mean() > 0.35  # Unrelated spaces give 0.
    assert not np.allclose(own["kappa"], own["kappa_raw"])
    names = [row["name"] for row in distilled["models"]]
    assert names == [*joined["members"], "Ensemble", "Student, before", "Student"]
    assert all(row["megabytes"] and row["faces_a_second"] for row in distilled["models"])


def test_held_out_faces_are_whole_people_whom_no_step_sees(distilled, crowd):
    sampler = load_config(distilled["config"]).train_dataloader.sampler
    held, faces = np.loadtxt(sampler.leave_out, int), open_faces(crowd / "flat")
    dataset = type("Set", (), dict(__len__=lambda _: len(faces)))()
    dataset.cache = TeacherCache(Path(sampler.leave_out).parent, clean=True)
    dealt = {index for index, _ in UnsureSampler(dataset, 0, sampler.leave_out, 2000, seed=0)}
    assert dealt == set(range(len(faces))) - set(held) and len(held) >= 8
    people = np.array([name.partition("_")[0] for name in faces.names])
    assert len(set(people[held])) < len(held) / 2


@lenient()
def test_a_stopped_run_goes_on_to_the_same_student(
    distilled, joined, strangers, crowd, tmp_path, monkeypatch
):
    def stopping(loop, *arguments, step=FaceTrainLoop.run_iter):
        if loop.epoch == 2:
            raise KeyboardInterrupt
        step(loop, *arguments)

    words = command(joined, strangers, crowd, tmp_path, *BOLD)
    with monkeypatch.context() as patch:
        patch.setattr(FaceTrainLoop, "run_iter", stopping)
        status, _, log = run(*words)
    assert status == 130 and "Caching the teachers" in log and "Distilling" in log
    for epoch in (2, 4):
        status, out, log = run("distill", *words[1:])
        assert f"epoch_{epoch}.pth" in log and "Caching" not in log and "Student, before" in out
        torch.testing.assert_close(weights(tmp_path / "student.pth"), weights(distilled["out"]))


@pytest.mark.slow
def test_two_processes_train_the_config_that_was_written(distilled, tmp_path):
    options = "--work-dir", tmp_path, "--cfg-options", "train_dataloader.batch_size=16"
    distributed(2, "train", distilled["config"], *options)
    found, wanted = (
        load_model(p)(random_images(8)).mu for p in (tmp_path / "epoch_4.pth", distilled["out"])
    )
    assert (found * wanted).sum(dim=1).min() > 0.99


@pytest.mark.slow
def test_two_processes_go_from_separate_teachers_to_a_student(strangers, joined, crowd, tmp_path):
    flags = "--data", crowd / "val", "--student", strangers[0], "--epochs", 1
    distributed(2, "distil", *strangers[1:], *flags, "--out", tmp_path / "s.pth")
    student, start = load_model(tmp_path / "s.pth"), load_model(strangers[0])
    assert student.dim == 8 and student.space_id not in (joined["space_id"], start.space_id)
    assert (student(images := random_images(8)).mu * start(images).mu).sum(dim=1).min() > 0.9


def test_a_kappa_that_had_no_time_to_learn_is_warned_of_and_fit_kappa_mends_it(
    strangers, crowd, tmp_path
):
    student, mended = tmp_path / "student.pth", tmp_path / "mended.pth"
    flags = "--data", crowd / "flat", "--student", strangers[0], "--epochs", 1, "--out", student
    status, _, log = run("distil", strangers[1], *flags)
    assert status == 0 and "κ hardly varies" in log and "mmhyperface fit-kappa" in log
    assert result("fit-kappa", student, crowd / "flat", "--out", mended)["log_kappa_spread"] > 0.05
    before, after = load_model(student), load_model(mended)
    assert after.space_id == before.space_id
    torch.testing.assert_close(after(random_images(4)).mu, before(random_images(4)).mu)


def test_a_student_that_got_worse_replaces_no_file(strangers, crowd, tmp_path):
    flags = "--val", crowd / "val", "--student", strangers[1], "--epochs", 2
    flags += "--out", tmp_path / "s.pth"
    ruin = "--cfg-options", "optim_wrapper.optimizer.lr=3.0"
    (tmp_path / "s.pth").write_bytes(good := strangers[1].read_bytes())
    status, _, log = run("distil", strangers[0], "--data", crowd / "flat", *flags, *ruin)
    assert status == 1 and "worse than its start: its EER went from" in log
    assert (tmp_path / "s.pth").read_bytes() == good
    log = run("distil", strangers[0], "--data", crowd / "flat", *flags, "--cfg-options", "lr=1")[2]
    assert "Did you mean optim_wrapper.optimizer.lr" in log
    ignored = "--data", crowd / "flat", *flags, "--cfg-options", "load_from=other.pth"
    assert "Give that model as --student" in refusal("distil", strangers[0], *ignored)


@pytest.mark.slow
def test_a_named_student_takes_the_teachers_size_and_a_useless_one_is_no_result(
    strangers, data, tmp_path
):
    flags = "--data", data / "train", "--student", "edgeface_xxs", "--epochs", 1
    status, _, log = run("distil", strangers[1], *flags, "--out", tmp_path / "s.pth")
    assert status == 1 and "96 faces are too few to train edgeface_xxs from nothing" in log
    assert "was not written" in log and not (tmp_path / "s.pth").exists()
    assert (student := load_model(tmp_path / "s.work/rejected.pth")).dim == 16 and student.has_kappa


def test_bad_input_is_refused_before_any_work(strangers, crowd, data, tmp_path, monkeypatch):
    def refused(student, faces=crowd / "flat"):
        flags = "--data", faces, "--student", student, "--out", tmp_path / "s.pth"
        message = refusal("distil", *strangers, *flags)
        assert not list(tmp_path.iterdir())
        return message

    assert "or one of mobilefacenet, " in refused("mobilenet")
    assert "cannot be trained" in refused(strangers[2])
    assert "25 images, and distilling needs 64" in refused(strangers[0], data / "test")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "Make room" in refused(strangers[0])


def filled(folder, mu, kappa):
    (cache := TeacherCache(folder, clean=True)).start(len(mu), True, dim=mu.shape[1])
    for _, images in list(cache.missing()):
        cache.write(0, images.start, mu[images], kappa[images])
    return cache


def test_a_face_is_dealt_by_the_inverse_square_of_its_kappa(tmp_path):
    kappa = np.repeat([100.0, 200.0, 400.0], 40)
    dataset = type("Set", (), dict(__len__=lambda _: 120))()
    dataset.cache = filled(tmp_path, np.ones((120, 2)), kappa)
    keys = list(UnsureSampler(dataset, epoch_size=12_000, seed=1))
    counts = np.bincount([index // 40 for index, _ in keys])
    assert np.allclose(counts / 12_000, np.array([16, 4, 1]) / 21, atol=0.005)
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("at_once", [1 << 14, 64])
@pytest.mark.parametrize("labels", [np.full(256, -1), np.arange(256) // 8, np.arange(256) % 64])
def test_targets_go_to_their_peoples_centres_if_labels_are_absent_or_no_people(
    tmp_path, monkeypatch, at_once, labels
):
    monkeypatch.setattr(teaching.linkage, "most_faces", lambda: at_once)
    mu = normalize(torch.randn(64, 1, 128) + 0.4 * torch.randn(64, 4, 128), dim=-1)
    kappa = 400 + 400 * torch.rand(64, 4)
    cache = filled(tmp_path, mu.flatten(0, 1).numpy(), kappa.flatten().numpy())
    dataset = mock.MagicMock(FaceDataset, faces=SimpleNamespace(labels=labels))
    dataset.__len__.return_value = 256
    model = SimpleNamespace(cache=cache, own_space=False, device="cpu")
    middles = normalize((mu * kappa[..., None]).sum(dim=1, keepdim=True), dim=-1)
    found = teaching.find_centers(model, dataset).pulled(
        mu.flatten(0, 1), dict(index=torch.arange(256)), 0.75
    )
    assert np.allclose(
        found, normalize(0.25 * mu + 0.75 * middles, dim=-1).flatten(0, 1), atol=2e-3
    )


def test_labels_that_the_teacher_agrees_with_keep_a_face_that_it_would_miss():
    mu = normalize(torch.randn(40, 1, 128) + 0.4 * torch.randn(40, 8, 128), dim=-1).flatten(0, 1)
    mu[0], labels = normalize(torch.randn(128), dim=0), np.arange(320) // 8
    labels[-1] = -1
    assert (who_is_who(mu, torch.full((320,), 500.0), labels) == labels).all()
    assert who_is_who(mu, torch.full((320,), 500.0), np.full(320, -1))[0] == -1


@pytest.mark.parametrize("own_space", [False, True])
def test_a_distiller_pulls_with_a_cache_or_without(strangers, crowd, tmp_path, own_space):
    student = dict(type="FinishedRecognizer", model_path=str(strangers[0]), kappa_head=KAPPA)
    settings = dict(student=student, own_space=True, cache=dict(path=str(tmp_path), clean=True))
    model = MODELS.build(tiny_distiller(strangers[1:2]) | (settings if own_space else {}))
    dataset = FaceDataset(str(crowd / "train"))
    with mock.patch.object(centers, "_FEWEST_ACCEPTED", 0):
        teaching.prepare(model, DataLoader(dataset, 64), resumed=False)
    batch = model.data_preprocessor(next(dataset.batches(range(6))))
    mu, kappa = model.target(batch["inputs"], batch["data_samples"])
    own = load_model(strangers[0 if own_space else 1])(batch["inputs"]).mu.detach()
    taught = load_model(strangers[1]).embed(batch["inputs"], flip=own_space).kappa.detach()
    wanted = normalize(0.2 * own + 0.8 * normalize(taught @ own, dim=0))
    assert np.allclose(mu, wanted, atol=2e-3) and isinstance(model.distill_loss, DirectionLoss)
    assert np.allclose(kappa, taught * model.dim / 16, rtol=1e-3)


def test_each_view_passes_each_teacher_once(strangers, crowd, tmp_path, monkeypatch):
    def counting(model, images, *piped, run=FaceRecognizer.run):
        counts[model.neck.fc.out_features] += len(images)
        return run(model, images, *piped)

    counts, teachers = Counter(), (strangers[0], strangers[1])
    monkeypatch.setattr(FaceRecognizer, "run", counting)
    monkeypatch.setattr(comparison, "faces_a_second", lambda *_: 1.0)
    flags = "--data", crowd / "flat", "--student", strangers[1], "--epochs", 1
    with lenient():
        done = result("distil", *teachers, *flags, "--out", tmp_path / "s.pth")
    # Five views of each of 240 faces, and three checks on about 32.
    assert 1200 <= counts[8] <= 1200 + 110
    settings = load_config(done["config"]).model
    wanted = embed(load_model(settings.teacher.members), crowd / "flat")
    cache, every = TeacherCache(**settings.cache), np.arange(240)
    assert np.allclose(cache.rows(every, "mu"), wanted["mu"], atol=2e-3)
    assert np.allclose(cache.rows(every, "kappa"), wanted["kappa_raw"], rtol=1e-3)


def test_a_finished_student_keeps_its_statistics_and_is_taken_part_of_the_way_back(strangers):
    student = MODELS.build(dict(type="FinishedRecognizer", model_path=strangers[0])).train()
    before = {key: value.clone() for key, value in student.state_dict().items()}
    student(random_images(4))
    student.neck.fc.weight.data += 1
    AnchorHook(0.75).after_train_iter(SimpleNamespace(model=student, iter=4, max_iters=5))
    before["neck.fc.weight"] += 0.75
    torch.testing.assert_close(student.state_dict(), before)


def test_absorbing_a_rotation_changes_no_embedding():
    model = MODELS.build(
        tiny_model(neck=dict(type="PooledNeck", out_channels=16), head=None)
    ).eval()
    model.rotate(torch.linalg.qr(torch.randn(16, 16))[0], "other")
    before = model(images := random_images(3))
    model.absorb_rotation()
    assert model.rotation is None
    torch.testing.assert_close(model(images), before)


def test_the_direction_loss_is_mse_in_mu_and_kl_in_kappa():
    raw, kappa = torch.randn(6, 16, requires_grad=True), (50 * torch.rand(6) + 1).requires_grad_()
    mu, target = normalize(raw), (normalize(torch.randn(6, 16)), 50 * torch.rand(6) + 1)
    found = torch.autograd.grad(
        DirectionLoss()(mu, kappa, *target), [raw, kappa], retain_graph=True
    )
    squares = (mu - target[0]).square().sum(dim=1).mean() / 2
    torch.testing.assert_close(found[0], torch.autograd.grad(squares, raw, retain_graph=True)[0])
    torch.testing.assert_close(
        found[1], torch.autograd.grad(VMFKLLoss()(mu, kappa, *target), kappa)[0]
    )


def test_adadistill_follows_its_definition_face_by_face():
    loss, labels = AdaDistillLoss(5, 8), torch.tensor([3, 0, 4])
    centers = loss.centers.numpy().astype(float)
    for _ in range(3):
        target = normalize(torch.eye(8)[labels] + 0.2 * torch.randn(3, 8))
        mu = normalize(target + 0.2 * torch.randn(3, 8))
        for f, t, y in zip(mu.numpy(), target.numpy(), labels, strict=True):
            w = centers[y]
            alpha = np.clip(f @ t * np.clip(w @ t / np.linalg.norm(w), 1e-6, 1), 1e-6, 1)
            centers[y] = alpha * w + (1 - alpha) * t
        angles = np.arccos(mu.numpy() @ centers.T / np.linalg.norm(centers, axis=1))
        angles[range(3), labels] += 0.45
        logits = 64 * np.cos(angles)
        wanted = (np.logaddexp.reduce(logits, axis=1) - logits[range(3), labels]).mean()
        assert float(loss(mu, torch.ones(3), target, None, labels)) == pytest.approx(
            wanted, abs=1e-3
        )
        assert np.allclose(loss.centers, centers, atol=1e-5)


def test_adadistill_trains_on_labels_and_asks_for_them(strangers, crowd, data, tmp_path):
    loss = "--cfg-options", "model.loss.type=AdaDistillLoss", "model.loss.num_classes=12"
    flags = strangers[1], "--student", strangers[0], "--epochs", 1, "--out", tmp_path / "s.pth"
    flags += loss
    assert "has no label" in refusal("distil", *flags, "--data", crowd / "flat")
    assert result("distil", *flags, "--data", data / "train")["models"]
