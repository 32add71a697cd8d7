"""What is deployed: one output, 8 bits, and a gallery that outlives its model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, random_images, refusal, result, run, tiny_model, write_people

from mmhyperface.apis import FaceInferencer, Gallery, embed, load_model
from mmhyperface.models.storage import save_recognizer
from mmhyperface.onnx.quantising import _as_bytes
from mmhyperface.registry import MODELS


def test_the_single_output_has_mu_for_its_direction_and_kappa_for_its_length(
    calibrated, data, tmp_path
):
    result("export", calibrated.model, "--single-output", "--out", tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    images, session = random_images(3), onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, dict(data=images.numpy() / np.float32(127.5) - 1))
    wanted = load_model(calibrated.model).embed_arrays(images, flip=False)
    assert np.allclose(found, wanted["mu"] * wanted["kappa"][:, None], rtol=1e-3, atol=1e-3)
    # insightface takes such names among the first nodes for a graph that scales its own input.
    first = onnx.load(tmp_path / "m.onnx").graph.node[:8]
    assert not any(node.name.startswith(("Sub", "Mul", "_minus", "_mul")) for node in first)

    model, exported = load_model(calibrated.model), load_model(tmp_path / "m.onnx")
    wanted, found = embed(model, data / "test"), embed(exported, data / "test")
    assert all(np.allclose(found[k], wanted[k], 2e-3, 1e-4) for k in ("mu", "kappa", "kappa_raw"))
    assert exported.space_id == model.space_id


def test_the_first_releases_export_reads_as_its_checkpoint(data):
    stored = ROOT / "tests/released/stored/1"
    wanted, found = (
        embed(load_model(stored / f"model.{end}"), data / "test") for end in ("pth", "onnx")
    )
    assert all(np.allclose(found[key], wanted[key], 2e-3, 1e-3) for key in ("mu", "kappa"))


def test_8_bits_are_a_third_of_the_size_and_say_truly_what_they_cost(data, tmp_path):
    parts = dict(backbone=dict(type="PlainNet", channels=[32, 128], strides=[2, 2]), head=None)
    head = dict(type="PooledRvMFHead", dim=64)
    model = MODELS.build(
        tiny_model(**parts, neck=dict(type="FCNeck", out_channels=64), kappa_head=head)
    )
    model.kappa_head.linear.weight.data.normal_(std=1e-3)
    save_recognizer(tmp_path / "m.pth", model)
    flags = "--int8", "--single-output", "--data", data / "train", "--out", tmp_path / "m.onnx"
    found = result("export", tmp_path / "m.pth", *flags)["int8"]
    assert (tmp_path / "m.onnx").stat().st_size == found["bytes"] < found["float_bytes"] / 3
    a, b = (embed(load_model(tmp_path / n), data / "train", False) for n in ("m.pth", "m.onnx"))
    degrees = np.degrees(np.arccos((a["mu"] * b["mu"]).sum(axis=1))).mean()
    assert 0.1 < degrees < 5 and found["degrees"] == pytest.approx(degrees, rel=0.05)
    stored = [
        onnx.numpy_helper.to_array(t) for t in onnx.load(tmp_path / "m.onnx").graph.initializer
    ]
    wanted = model.kappa_head.linear.weight.detach().numpy()
    assert any(np.array_equal(array, wanted) for array in stored)

    # Once the graph is open, no byte is left to convert in each run.
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "opened.onnx")
    onnxruntime.InferenceSession(tmp_path / "m.onnx", options)
    assert all(
        t.data_type != t.UINT8 for t in onnx.load(tmp_path / "opened.onnx").graph.initializer
    )


def test_8_bits_keep_each_channels_range_zeros_and_sum():
    weight = np.random.default_rng(0).normal(size=(300, 5)).astype("f4") * np.float32(
        [1, 9, 0, 1, 1]
    )
    weight[:, 3], weight[:20] = np.abs(weight[:, 3]), 0
    levels, zero, scale = _as_bytes(weight, -1)
    error = (levels.astype("f4") - zero) * scale - weight
    step = np.ptp(weight, axis=0) / 250
    assert (np.abs(error) <= 0.7 * step).all() and not error[:20].any()
    assert (np.abs(error.sum(axis=0)) <= step / 2).all()  # The nearest levels miss by 5 steps.


def test_8_bits_need_no_faces_and_lose_the_thresholds(calibrated, data, tmp_path):
    words = "export", calibrated.model, "--out", tmp_path / "m.onnx"
    assert "Add --int8" in refusal(*words, "--data", data / "test")
    status, out, log = run(*words, "--int8")
    assert status == 0 and "in float" in out and "thresholds are the float model's" in log


@pytest.mark.parametrize("kept", [["kappa_raw", "space_id"], ["kappa"], []])
def test_imported_embeddings_give_the_gallery_that_their_photos_give(
    calibrated, data, tmp_path, kept
):
    model, faces = calibrated.model, data / "test"
    result("embed", model, faces, "--out", tmp_path / "all.npz")
    stored = np.load(tmp_path / "all.npz")
    np.savez(tmp_path / "e.npz", mu=7 * stored["mu"], **{k: stored[k] for k in ("names", *kept)})
    status, out, log = run("gallery", "enrol", model, tmp_path / "a", tmp_path / "e.npz", "--force")
    assert status == 0 and "25 enrolled" in out
    assert ("does not name its space" in log) == ("space_id" not in kept)
    result("gallery", "enrol", model, tmp_path / "b", faces, "--force")
    found, wanted = (Gallery(tmp_path / n, FaceInferencer(model)).search(faces) for n in "ab")
    for own, other in zip(found, wanted, strict=True):
        assert own["matches"][0]["person"] == other["matches"][0]["person"]
        if kept:
            assert own["matches"][0]["score"] == pytest.approx(other["matches"][0]["score"], 1e-3)


def test_a_gallery_moves_only_to_a_model_that_serves_it(
    trained, strangers, data, tmp_path, monkeypatch
):
    old, new, photos = trained.members[0], trained.student, tmp_path / "photos"
    result("gallery", "enrol", old, tmp_path / "old", data / "test")
    write_people(photos, range(20, 25), 8)  # Five of each are the enrolled ones.
    write_people(photos, range(200, 230), 2)
    result("gallery", "calibrate", old, tmp_path / "old", photos, "--fpir", 0.1)
    before = (tmp_path / "old").read_bytes()
    assert "gallery move" in refusal("gallery", "search", new, tmp_path / "old", photos)

    rest = tmp_path / "old", photos, "--out", tmp_path / "new"
    assert "cannot be compared" in refusal("gallery", "move", strangers[1], *rest)
    message = refusal("gallery", "move", new, *rest, "--from", old)
    assert "would be worse" in message and "Re-enrol" in message and not rest[-1].exists()
    only_strangers = write_people(tmp_path / "strangers", range(200, 230), 1)
    assert "0 new photos" in refusal("gallery", "move", new, rest[0], only_strangers, *rest[2:])
    monkeypatch.setattr("mmhyperface.cli.gallery._TOLERANCE", 1)
    done = result("gallery", "move", new, *rest, "--from", old)
    assert (tmp_path / "old").read_bytes() == before
    assert Gallery(tmp_path / "new").people() == Gallery(tmp_path / "old").people()
    for when, model, name in (("before", old, "old"), ("after", new, "new")):
        found = result("gallery", "search", model, tmp_path / name, photos)
        rows = [(row["name"].split("/")[-2:], row["person"]) for row in found["photos"]]
        missed = [who != own for (own, n), who in rows if len(own) == 3 and n > "5"]
        passed = [who is not None for (own, _), who in rows if len(own) == 4]
        assert done[when]["threshold"] == pytest.approx(found["threshold"])
        assert (done[when]["probes"], done[when]["fnir"]) == (15, pytest.approx(np.mean(missed)))
        assert 0.05 < np.mean(passed) <= 0.1
    assert "exists already" in refusal("gallery", "move", new, *rest)

    result("embed", strangers[1], data / "test", "--out", tmp_path / "e.npz")
    assert "cannot be compared" in refusal(
        "gallery", "enrol", new, tmp_path / "new", tmp_path / "e.npz"
    )
