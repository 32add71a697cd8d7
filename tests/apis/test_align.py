import numpy as np
import pytest
import torch
from helpers import KAPPA, random_images, refusal, result, tiny_model, train, weights
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

from mmhyperface.apis import embed, load_model
from mmhyperface.fusion.rotation import procrustes
from mmhyperface.models.storage import load_recognizer, save_recognizer


def test_procrustes_matches_scipy():
    a, b = torch.randn(2, 50, 8, dtype=torch.float64)
    assert np.allclose(procrustes(a, b), orthogonal_procrustes(a, b)[0])


@pytest.mark.parametrize("basis", ["centres", "images"])
def test_a_known_rotation_is_undone(trained, data, tmp_path, basis):
    model, centers = load_recognizer(trained.members[0]), torch.randn(40, 16)
    model.set_classifier({"head.weight": centers})
    save_recognizer(tmp_path / "a.pth", model)
    model.rotation = torch.tensor(ortho_group.rvs(16, random_state=0), dtype=torch.float32)
    model.set_classifier({"head.weight": centers @ model.rotation})
    model.join_space("")
    save_recognizer(tmp_path / "b.pth", model)
    pair = tmp_path / "a.pth", tmp_path / "b.pth"
    assert "mmhyperface align" in refusal(
        "embed", *pair, data / "test", "--out", tmp_path / "e.npz"
    )

    flags = ["--data", data / "train"] * (basis == "images")
    done = result("align", pair[1], "--to", pair[0], "--out", tmp_path / "c.pth", *flags)
    assert done["basis"] == basis and done["degrees"] < 0.1 and done["degrees_before"] > 70
    fused, alone = (
        load_model(paths)(random_images(3)) for paths in ([pair[0], tmp_path / "c.pth"], pair[0])
    )
    torch.testing.assert_close(fused, alone, atol=1e-3, rtol=1e-4)
    turned = weights(tmp_path / "c.pth")["head.weight"]
    torch.testing.assert_close(turned, torch.nn.functional.normalize(centers), atol=1e-3, rtol=0)


def test_a_separately_trained_model_joins_an_ensemble_and_can_get_its_kappa(
    trained, data, tmp_path
):
    other = train(tmp_path / "o.py", data, **{"randomness.seed": 5, "train_cfg.max_epochs": 10})
    command = "align", other, "--to", trained.first, "--out", tmp_path / "aligned.pth"
    assert "12 centres cannot fix a rotation in 16 dimensions" in refusal(*command)
    done = result(*command, "--data", data / "train")
    assert done["degrees"] < 50 < done["degrees_before"]
    before, after = (embed(load_model(p), data / "test")["mu"] for p in (other, done["out"]))
    assert np.allclose(before @ before.T, after @ after.T, atol=1e-5)
    sure = train(tmp_path / "k.py", data, tiny_model(kappa_head=KAPPA), load_from=done["out"])
    assert load_model([sure, trained.first]).space_id == load_model(trained.first).space_id
    assert "share none" in refusal("align", trained.student, "--to", other, "--out", tmp_path / "x")
