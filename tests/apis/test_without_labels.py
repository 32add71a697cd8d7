import csv
import shutil
import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from helpers import refusal, result, run, write_people
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score

from mmhyperface import vmf
from mmhyperface.apis import embed, load_model, open_faces
from mmhyperface.datasets.degradations import KINDS, TESTED_KINDS
from mmhyperface.kappa.heads import Regression
from mmhyperface.kappa.targets import find_targets
from mmhyperface.kappa.views import Views
from mmhyperface.models import PooledRvMFHead
from mmhyperface.people import grouping as clusters
from mmhyperface.people.splitting import sample_runs


def faces_of(labels, dim, cosine, shared=0.0):
    """Embeddings at about this cosine to their centres. ``shared`` is that of two poor ones."""
    unit = torch.nn.functional.normalize
    centers, noise = unit(torch.randn(labels.max() + 1, dim)), unit(torch.randn(len(labels), dim))
    noise = (1 - shared) ** 0.5 * noise + shared**0.5 * torch.eye(dim)[0]
    cosine = torch.as_tensor(cosine).expand(len(labels))[:, None]
    return unit(cosine * centers[labels] + (1 - cosine**2).sqrt() * noise)


def test_strangers_whom_the_model_cannot_tell_apart_are_not_one_person():
    labels, poor = np.arange(600) % 60, np.arange(600) >= 450
    cosine = torch.tensor(np.where(poor, 0.2, 0.8)).float()
    mu = torch.cat(
        [faces_of(labels[~poor], 128, 0.8), faces_of(labels[poor], 128, 0.2, shared=0.7)]
    )
    mu, kappa = torch.cat([mu, mu[:1]]), 128 * cosine / (1 - cosine**2)
    found = clusters.find_people(mu, 4)
    assert adjusted_rand_score(labels, found[:-1]) < 0.5
    parted = clusters.find_people(mu, 4, torch.cat([kappa, kappa[:1]]))
    assert adjusted_rand_score(labels[~poor], parted[:450]) == 1
    assert len(set(parted[450:600]) - set(parted[:450])) == 150 and parted[-1] == -1


def test_kappa_does_not_learn_from_where_the_model_puts_unrecognisable_faces(tmp_path):
    labels, poor = np.arange(600) % 60, np.arange(600) >= 450
    cosine = np.where(poor[:, None] | (np.arange(3) == 2), 0.2, 0.8).ravel()
    good, bad = (faces_of(labels.repeat(3), 128, *how) for how in ((0.8,), (0.2, 0.7)))
    mu = torch.where(torch.from_numpy(cosine > 0.5)[:, None], good, bad).view(600, 3, 128)
    views = Views(tmp_path, 3, (1,), 128)
    views.write(0, [(list(range(600)), (torch.zeros(600, 3, 1), mu, torch.ones(600, 3)))])
    views.open(1)
    assert len(set(clusters.find_people(mu[:, 0], 4)[poor])) == 1
    found = find_targets("clusters", views, None, None)
    assert found.centers == "clusters" and found.rows.tolist() == list(range(450))
    assert adjusted_rand_score(labels[~poor], found.labels) == 1


@pytest.mark.parametrize(
    ("dim", "cosine", "shared"), [(512, 0.6, 0), (64, 0.9, 0), (512, 0.6, 0.7)]
)
def test_people_are_found_at_thresholds_that_follow_the_model(dim, cosine, shared):
    labels = np.r_[np.arange(600) % 100, np.arange(100, 300)]  # 200 people occur once.
    mu = faces_of(labels, dim, cosine, shared)
    found = clusters.find_people(torch.cat([mu, mu[:5]]), 4)
    assert adjusted_rand_score(labels, found[:-5]) > 0.95 and (found[-5:] == -1).all()
    strangers = faces_of(np.arange(500), dim, cosine, shared)
    assert clusters.find_people(torch.cat([strangers, strangers]), 4) is None


def stored(folder, features):
    views, (images, count, _) = Views(folder, 3, features.shape[2:], 2), features.shape
    for rank, own in enumerate(np.array_split(np.arange(images), 2)):
        columns = features[own], torch.zeros(len(own), count, 2), torch.ones(len(own), count)
        views.write(rank, iter([(own.tolist(), columns)]))
    views.open(2)
    return views


def test_the_regression_equals_scikit_learns(tmp_path):
    features = 50 + torch.randn(90, 3, 6) * torch.tensor([1, 0.1, 5, 1, 1, 0])
    wanted, weights = features[..., :3].sum(-1) + torch.randn(90, 3), torch.rand(90)
    regression, layer = Regression(stored(tmp_path, features)), torch.nn.Linear(6, 1)
    for rows in (np.arange(1, 90, 2), np.arange(0, 90, 2)):
        regression.add(rows, wanted[rows], weights[rows])
    regression.solve(layer)
    x, w = features.flatten(0, 1).double().numpy()[:, :5], weights.repeat_interleave(3).numpy()
    x = x / np.sqrt(np.cov(x.T, aweights=w, bias=True).diagonal())
    reference = Ridge(3.0 * 6).fit(x, wanted.flatten(), w / w.mean()).predict(x)
    assert np.allclose(layer(features).flatten().detach(), reference, atol=1e-3)


def test_reading_stored_views_takes_no_more_memory_for_more_images(tmp_path):
    peaks = []
    for images in (100, 400):
        views = stored(tmp_path, torch.zeros(images, 3, 30_000))
        tracemalloc.start()
        assert len(views.gather(lambda block: block.norm)) == images
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize("shape", [(4, 7, 6), (1100, 1, 5), (16, 1, 1)])
def test_the_pooled_head_gives_the_kappa_of_its_cosine_and_stays_finite(shape):
    head, features = PooledRvMFHead(shape, 128), torch.randn(3, *shape)
    head.linear.bias.data.fill_((1 - 0.6) ** 2)
    cosine = vmf.mean_resultant_length(head(features, torch.ones(3)), 128)
    torch.testing.assert_close(cosine, torch.full((3,), 0.6), atol=0.01, rtol=0)
    torch.nn.init.normal_(head.linear.weight)
    kappa = head(torch.cat([features * 1e4, features * 0, -features]), torch.zeros(9))
    assert ((kappa > 1) & (kappa < 1e4)).all()


def test_runs_of_a_large_set_are_spread_and_distinct():
    for size, count in ((5, 9), (1001, 1000), (10**7, 950)):
        picked = sample_runs(size, count)
        assert len(picked) == min(size, count) and (np.diff(picked) > 0).all()
        assert (picked[0], picked[-1]) == (0, size - 1) and (np.diff(picked) > 1).sum() < 10


def flat(folder, source):
    folder.mkdir()
    for number, path in enumerate(sorted(source.rglob("*.*"))):
        shutil.copy(path, folder / f"{number}{path.suffix}")
    return folder


def test_strangers_are_fitted_by_views_and_quality_writes_their_kappa(trained, data, tmp_path):
    photos = flat(tmp_path / "photos", write_people(tmp_path / "people", range(40, 70), 1))
    status, text, _ = run("fit-kappa", trained.first, photos, "--out", model := tmp_path / "k.pth")
    assert (
        status == 0 and "by views of each image" in text and load_model(model).scorer.name == "llr"
    )
    assert not [*tmp_path.glob(".*")]
    (photos / "0.png").rename(photos / "=0.png")
    (photos / "broken.png").write_text("")
    result("quality", model, photos, "--out", table := tmp_path / "q.csv")
    header, *rows = csv.reader(table.read_text().splitlines())
    assert header == ["name", "kappa"] and dict(rows).pop("broken.png") == ""
    (photos / "broken.png").unlink()
    wanted = embed(load_model(model), photos)
    found = [float(dict(rows)[name.replace("=", "'=")]) for name in wanted["names"]]
    assert np.allclose(found, wanted["kappa"], 1e-4)
    assert "fit-kappa" in refusal("quality", trained.first, photos, "--out", table)
    assert "End" in refusal("quality", model, photos, "--out", model)

    result("quality", model, data / "test", "--out", table)  # One model's κ on another's errors.
    result("embed", trained.second, data / "test", "--out", tmp_path / "e.npz")
    result("pairs", data / "test", "--out", tmp_path / "pairs")
    flags = "--pairs", tmp_path / "pairs", "--outside-scores", table, "--edc", "--fmr", 0.1
    assert result("score", tmp_path / "e.npz", *flags)["edc"]["pauc"].keys() == {"norm", "kappa"}


def test_labels_that_are_few_or_are_not_people_are_not_used(trained, data, tmp_path):
    photos = write_people(flat(tmp_path / "photos", data / "train"), range(40, 44), 2)
    fit = "fit-kappa", trained.first, photos, "--out", tmp_path / "k.pth", "--estimate-centers"
    assert result(*fit)["images"] > 50
    for number, path in enumerate(sorted(photos.glob("*.png"))):
        path.rename(photos / f"p{40 + number % 4}" / f"x{path.name}")
    assert "pass --ignore-labels" in refusal(*fit)
    assert result(*fit, "--ignore-labels")["centers"] in ("clusters", "views")


def test_any_run_that_trains_a_kappa_fits_its_scorer_and_tempers_around_the_median(trained, data):
    for path in (trained.members[0], trained.student):
        found = embed(model := load_model(path), data / "train", flip=False)
        assert model.scorer.name == "llr"
        assert np.median(found["kappa"]) == pytest.approx(np.median(found["kappa_raw"]), rel=0.01)
        assert np.log(found["kappa"]).std() == pytest.approx(0.3 * np.log(found["kappa_raw"]).std())


@pytest.mark.slow
def test_real_photos_need_neither_labels_nor_crops(face_data, tmp_path):
    folder, model = face_data / "weights", tmp_path / "k.pth"
    photos = flat(tmp_path / "photos", face_data / "raw/photos")
    cv2.imwrite(str(photos / "wall.png"), np.full((200, 300, 3), 90, np.uint8))
    fit = "fit-kappa", folder / "edgeface_xxs.onnx", photos, "--detector", folder, "--out", model
    done = result(*fit)
    assert (done["centers"], done["skipped"]) == ("views", 2)  # One photo shows two faces.

    for person in range(1, 13):
        for number, path in enumerate(
            sorted(face_data.glob(f"cfp/*/*/{person:03}/frontal/0[1-6].jpg"))
        ):
            shutil.copy(path, photos / f"{number}_{person}.jpg")
    done = result(*fit)
    assert done["centers"] == "clusters" and 11 <= done["people"] + done["held_out_people"] <= 14

    unseen, network = open_faces(face_data / "lfw/val.txt"), load_model(model)
    images = [unseen.read(index) for index in range(0, 1000, 100)]
    ramp = np.interp(np.arange(112), [45, 65], [0.1, 2.7])[:, None]
    held_out = [KINDS[kind] for kind in TESTED_KINDS]
    np.random.seed(0)
    kappas = [
        network(torch.from_numpy(np.stack([own(x, 1.0) for x in images])).permute(0, 3, 1, 2)).kappa
        for own in (lambda x, _: x, lambda x, _: (x * ramp).clip(0, 255), *held_out)
    ]
    assert all((damaged < kappas[0]).sum() >= 8 for damaged in kappas[1:])

    flags = "--far", 0.05, "--out", tmp_path / "c.pth"
    for name in [*photos.glob("?.jpg"), photos / "wall.png"]:
        name.unlink()
    found = result("calibrate", model, photos, *flags)
    assert found["clustered"] and found["ratio"] != found["unadapted"]
    answers = [
        result("verify", tmp_path / "c.pth", photos / "0_1.jpg", photos / other)["decision"]
        for other in ("1_1.jpg", "1_2.jpg")
    ]
    assert answers == ["same", "different"]
    assert "too few people" in refusal("calibrate", model, face_data / "raw/crops", *flags)
