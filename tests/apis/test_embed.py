import numpy as np
import pytest
import torch
from helpers import draw_face, refusal, result

from mmhyperface.apis import load_model


@pytest.mark.parametrize("flip", [True, False])
def test_the_file_holds_what_the_model_gives(trained, data, tmp_path, flip):
    checkpoint = torch.load(trained.student, weights_only=True)
    checkpoint["mmhyperface"]["tempering"] = dict(scale=3.0, power=0.5)
    torch.save(checkpoint, tmp_path / "m.pth")
    flags = ["--batch-size", 7] + ["--no-flip"] * (not flip)
    result("embed", tmp_path / "m.pth", data / "test", "--out", tmp_path / "new/e.npz", *flags)
    stored, model = np.load(tmp_path / "new/e.npz"), load_model(trained.student)
    with torch.no_grad():
        mu, kappa, norm = model.embed(torch.tensor(draw_face(21, 3)).permute(2, 0, 1)[None], flip)
    assert stored["names"][8] == "p21/3.png"
    for key, value in dict(mu=mu, norm=norm, kappa_raw=kappa, kappa=3 * kappa.sqrt()).items():
        assert np.allclose(stored[key][8], value[0], rtol=1e-4, atol=1e-5)
    assert (stored["format_version"], stored["space_id"], stored["flip"]) == (
        2,
        model.space_id,
        flip,
    )


def test_a_flat_folder_and_a_model_without_kappa(trained, data, tmp_path):
    result("embed", trained.first, data / "test/p20", "--out", tmp_path / "e.npz")
    stored = np.load(tmp_path / "e.npz")
    assert stored["names"].tolist() == [f"{n}.png" for n in range(5)] and "kappa" not in stored
    assert np.allclose(np.linalg.norm(stored["mu"], axis=1), 1)


def test_mistakes_get_one_message(trained, data, tmp_path):
    out = tmp_path / "e.npz"
    assert "holds no images" in refusal("embed", trained.first, tmp_path, "--out", out)
    assert "does not exist" in refusal("embed", trained.first, tmp_path / "gone", "--out", out)
    assert "one of the inputs" in refusal("embed", trained.first, data, "--out", trained.first)
