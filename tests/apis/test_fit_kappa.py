import shutil

import cv2
import numpy as np
import pytest
import torch
from helpers import KAPPA, refusal, result, run, tiny_model, weights, write_config, write_people
from processes import distributed

from mmhyperface import vmf
from mmhyperface.apis import embed, load_model
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.people.centers import leave_one_out_centers
from mmhyperface.people.pairs import sample_pairs
from mmhyperface.people.splitting import sample_people


@pytest.mark.slow
@pytest.mark.parametrize("centers", ["classifier", "estimated"])
def test_mu_stays_exactly_as_it_was_and_kappa_is_tempered(trained, data, tmp_path, centers):
    flags = ["--estimate-centers"] * (centers == "estimated")
    done = result("fit-kappa", trained.first, data / "train", "--out", tmp_path / "k.pth", *flags)
    assert (done["centers"], done["people"], done["held_out_people"]) == (centers, 10, 2)
    assert set(done["eer"]["mixed"]) >= {"cosine", "llr", "rejected_by_kappa", "rejected_by_norm"}
    models = load_model(trained.first), load_model(tmp_path / "k.pth")
    before, after = (embed(model, data / "test", flip=False) for model in models)
    assert np.array_equal(before["mu"], after["mu"]) and models[0].space_id == models[1].space_id
    scale, power = done["tempering"].values()
    assert np.allclose(after["kappa"], scale * after["kappa_raw"] ** power, rtol=1e-4)
    assert torch.equal(
        *(weights(path)["head.weight"] for path in (trained.first, tmp_path / "k.pth"))
    )


def test_a_kappa_that_hardly_varies_gets_a_warning(trained, data, tmp_path):
    flags = "--out", tmp_path / "k.pth", "--head", "conv", "--epochs", 1, "--channels", 2
    status, table, log = run("fit-kappa", trained.first, data / "train", *flags)
    assert status == 0 and "κ hardly varies" in log and "lowest 20% by norm dropped" in table


def test_centres_are_checked_before_they_are_used(trained, data, tmp_path):
    shutil.copytree(data / "train", tmp_path / "train")
    (tmp_path / "train/p00").rename(tmp_path / "train/p99")  # Every label moves by one.
    out = "--out", tmp_path / "k.pth"
    frozen = tiny_model(kappa_head=KAPPA)
    shared = {"model.head.centers_from": str(trained.first)}
    for command in (
        ("fit-kappa", trained.first, tmp_path / "train", *out),
        ("train", write_config(tmp_path / "a.py", tmp_path, frozen, load_from=str(trained.first))),
        ("train", write_config(tmp_path / "b.py", tmp_path, **shared)),
    ):
        message = refusal(*command)
        assert all(
            s in message for s in ("label order", "channel order", "alignment", "epoch_10.pth")
        )
    write_people(tmp_path / "train", (50, 51), 2)
    for command in (
        ("fit-kappa", trained.first, tmp_path / "train", *out),
        ("train", tmp_path / "b.py"),
    ):
        message = refusal(*command)
        assert "epoch_10.pth has centres for 12 people" in message and "train has 14" in message
    assert "0 people with two images" in refusal(
        "fit-kappa", trained.first, data / "test/p20", *out
    )


def test_a_large_set_is_sampled_by_person(data):
    faces = open_faces(data / "train")
    people = sample_people(faces, 60)
    assert len(people) == 12 and sum(map(len, people)) <= 60
    assert all(len(set(images)) > 1 and len(set(faces.labels[images])) == 1 for images in people)


def drawn(people, images, kappa, dim=32):
    labels = np.arange(people * images) // images
    centers = vmf.VonMisesFisher(torch.eye(dim)[0], 0.0).sample((people,))[labels]
    return labels, centers, vmf.VonMisesFisher(centers, kappa).sample()


@pytest.mark.parametrize("images", [2, 10])
def test_estimated_centres_leave_the_image_out_and_give_the_true_cosine(images):
    labels, centers, mu = drawn(2000 // images, images, 40.0)
    estimated = leave_one_out_centers(mu, torch.from_numpy(labels))
    torch.testing.assert_close(
        *map(torch.nn.functional.normalize, (estimated[:1], mu[1:images].sum(0)[None]))
    )
    assert (mu * estimated).sum(-1).mean().item() == pytest.approx(
        (mu * centers).sum(-1).mean().item(), abs=0.01
    )


def test_drawn_pairs_are_of_the_kind_that_they_say():
    labels = np.r_[np.arange(600) // 5, 200:300]  # A hundred people occur once.
    pairs = sample_pairs(labels, 5000, np.random.default_rng(0))
    assert np.array_equal(labels[pairs.first] == labels[pairs.second], pairs.same)
    assert (pairs.first != pairs.second).all() and pairs.same.sum() == 5000


@pytest.mark.slow
def test_fit_kappa_embed_and_pipeline_run_on_two_processes(trained, data, tmp_path):
    def on_two(*args):
        return distributed(2, *args)[0]

    fit = "fit-kappa", trained.first, data / "train", "--out"
    one, two = result(*fit, tmp_path / "1.pth"), on_two(*fit, tmp_path / "2.pth")
    assert one["eer"]["mixed"]["cosine"] == two["eer"]["mixed"]["cosine"]
    assert one["median_kappa"] == pytest.approx(two["median_kappa"], rel=0.5)

    on_two("embed", tmp_path / "2.pth", data / "test", "--out", tmp_path / "e.npz")
    stored, wanted = (
        np.load(tmp_path / "e.npz"),
        embed(load_model(tmp_path / "2.pth"), data / "test"),
    )
    assert all(np.array_equal(stored[key], wanted.pop(key)) for key in ("names", "people"))
    assert all(
        np.allclose(stored[key], value, rtol=1e-4, atol=1e-5) for key, value in wanted.items()
    )

    write_config(tmp_path / "c.py", data)
    plan = "stages = dict(a=dict(config='c.py'))\nevaluation = dict(config='c.py')"
    (tmp_path / "plan.py").write_text(plan)
    figures = on_two("pipeline", tmp_path / "plan.py", "--work-dir", tmp_path)["models"]["a"][
        "figures"
    ]
    assert figures["test"] == result("test", tmp_path / "c.py", tmp_path / "a.pth")
    assert torch.load(next(tmp_path.glob("stages/*/epoch_1.pth")))["meta"]["iter"] == 2


@pytest.mark.slow
def test_on_real_faces_blur_lowers_kappa(face_data, tmp_path):
    result("convert", face_data / "arcface_torch/mobilefacenet_casia.pt", "--out", tmp_path / "m")
    flags = "--max-images", 200, "--out", tmp_path / "k.pth"
    result("fit-kappa", tmp_path / "m", face_data / "lfw/train_no_cfp.txt", *flags)
    unseen, model = open_faces(face_data / "lfw/val.txt"), load_model(tmp_path / "k.pth")
    sharp = [unseen.read(index) for index in range(0, 1000, 50)]
    with torch.no_grad():
        kappas = [
            model(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)).kappa
            for images in (sharp, [cv2.GaussianBlur(image, (0, 0), 4) for image in sharp])
        ]
    assert (kappas[1] < kappas[0]).sum() >= 18
