import json

import numpy as np
import onnx
import pytest
import torch
from helpers import (
    KAPPA,
    random_images,
    refusal,
    result,
    tiny_distiller,
    tiny_model,
    train,
    weights,
)
from layouts import IRESNET, drawn_weights, save_as_arcface_torch

from mmhyperface.apis import embed, load_model

MOBILE = (
    dict(type="MobileFaceNet", width=16, hidden_width=8, blocks=[2, 1, 3, 1]),
    dict(type="GDCNeck", out_channels=16, hidden_channels=24),
)


@pytest.mark.parametrize("name", ["r18", "mbf"])
def test_outputs_match_arcface_torchs(face_data, tmp_path, name):
    reference = json.loads((face_data / f"arcface_torch/{name}.json").read_text())
    torch.save(drawn_weights(reference["shapes"]), tmp_path / "model.pt")
    result("convert", tmp_path, "--out", tmp_path / "m.pth")
    (tmp_path / "list").write_text("\n".join(reference["outputs"]))
    flags = "--data-root", face_data / "lfw/images", "--no-flip", "--out", tmp_path / "e.npz"
    result("embed", tmp_path / "m.pth", tmp_path / "list", *flags)
    stored = np.load(tmp_path / "e.npz")
    raw = stored["mu"] * stored["norm"][:, None]
    assert np.abs(raw - list(reference["outputs"].values())).max() < 1e-4


def test_the_real_mobilefacenet_tells_real_people_apart(face_data, tmp_path):
    weights_file = face_data / "arcface_torch/mobilefacenet_casia.pt"
    done = result("convert", weights_file, "--out", tmp_path / "m.pth")
    assert done["model"]["preprocess"]["crop"] == [112, 96]
    mu = embed(load_model(tmp_path / "m.pth"), face_data / "packs/headed")["mu"]
    cosine, same = mu @ mu.T, np.equal.outer(np.arange(12) // 3, np.arange(12) // 3)
    assert cosine[same].min() > cosine[~same].max()


@pytest.mark.parametrize("parts", [IRESNET, MOBILE])
@pytest.mark.parametrize("geometry", [{}, dict(crop=(112, 96)), dict(size=64)])
def test_architecture_and_input_size_are_read_from_the_shapes(tmp_path, parts, geometry):
    pixels = dict(channel_order="bgr", mean=[1, 2, 3], std=128)
    model, _ = save_as_arcface_torch(tmp_path / "w.pt", parts, "module.", **geometry, **pixels)
    flags = "--channel-order", "bgr", "--mean", 1, 2, 3, "--std", 128
    first, second = (
        result("convert", tmp_path / "w.pt", "--out", tmp_path / n, *flags) for n in "ab"
    )
    assert (first["model"]["backbone"], first["model"]["neck"]) == parts
    assert first["space_id"] == second["space_id"]
    assert torch.equal(load_model(tmp_path / "a")(random_images(2)).mu, model(random_images(2)).mu)


LAYOUTS = {
    "checkpoint_gpu_{}.pt": lambda w, s: dict(
        state_dict_softmax_fc=dict(weight=w), state_dict_backbone=s, epoch=3
    ),
    "softmax_fc_gpu_{}.pt": lambda w, s: dict(weight=w),
    "rank_{}_softmax_weight.pt": lambda w, s: w,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shards_are_joined_in_rank_order_and_none_may_be_missing(tmp_path, layout):
    _, state = save_as_arcface_torch(tmp_path / "model.pt")
    centers = torch.randn(100, 16)
    for rank, shard in enumerate(centers.tensor_split(12)):
        torch.save(LAYOUTS[layout](shard.clone(), state), tmp_path / layout.format(rank))
    if layout.startswith("checkpoint"):
        (tmp_path / "model.pt").unlink()
    command = "convert", tmp_path, "--out", tmp_path / "m.pth"
    assert result(*command)["classes"] == 100
    assert torch.equal(weights(tmp_path / "m.pth")["head.weight"], centers)
    (tmp_path / layout.format(11)).unlink()
    assert "hold 92 people, not 100" in refusal(*command, "--num-classes", 100)
    (tmp_path / layout.format(4)).unlink()
    assert f"{layout.format(4)} is missing: there are 10 of at least 11" in refusal(*command)
    assert result(*command, "--no-classifier")["classes"] == 0


def test_weights_that_cannot_be_read_are_refused_by_name(trained, tmp_path):
    def message(name, content):
        torch.save(content, tmp_path / name)
        return refusal("convert", tmp_path / name, "--out", tmp_path / "m.pth")

    assert "vit.pt holds a vision transformer" in message(
        "vit.pt", {"patch_embed.w": torch.ones(1)}
    )
    assert "x.pt holds a network with the keys ['w']" in message("x.pt", {"w": torch.ones(1)})
    assert "m.params is not a PyTorch file" in message("m.params", 0)
    assert "whole.pt holds more than tensors" in message("whole.pt", torch.nn.Linear(1, 1))
    _, state = save_as_arcface_torch(tmp_path / "w.pt")
    extra = {**state, "layer1.0.se.weight": torch.ones(1)}
    assert "layer1.0.se.weight has no place" in message("se.pt", extra)
    assert "already" in refusal("convert", trained.first, "--out", tmp_path / "m.pth")


def test_a_converted_model_is_fine_tuned_on_new_people(data, tmp_path):
    _, state = save_as_arcface_torch(tmp_path / "model.pt", size=32)
    torch.save(torch.randn(50, 16), tmp_path / "rank_0_softmax_weight.pt")
    done = result("convert", tmp_path, "--out", tmp_path / "m.pth")
    model = tiny_model(**{key: done["model"][key] for key in ("backbone", "neck", "preprocess")})
    slowly = {"optim_wrapper.optimizer.lr": 1e-4, "load_from": str(tmp_path / "m.pth")}
    tuned = train(tmp_path / "c.py", data, model, **slowly)
    assert weights(tuned)["head.weight"].shape == (12, 16)
    assert 0 < (weights(tuned)["backbone.conv1.weight"] - state["conv1.weight"]).abs().max() < 1e-3
    assert load_model(tuned).space_id != done["space_id"]


def write_onnx(path, scales_itself, batch):
    """A pooling and a linear layer, laid out as insightface's exports are."""
    make, matrix = onnx.helper, np.random.default_rng(0).normal(size=(48, 16)).astype("f")
    values = dict(shift=np.float32(127.5), scale=np.float32(1 / 127.5), matrix=matrix)
    scaling = [
        make.make_node("Sub", ["data", "shift"], ["centred"], "_minusscalar0"),
        make.make_node("Mul", ["centred", "scale"], ["x"], "_mulscalar0"),
    ]
    nodes = [
        *(scaling if scales_itself else [make.make_node("Identity", ["data"], ["x"])]),
        make.make_node("AveragePool", ["x"], ["pooled"], kernel_shape=[28, 28], strides=[28, 28]),
        make.make_node("Flatten", ["pooled"], ["flat"]),
        make.make_node("MatMul", ["flat", "matrix"], ["fc1"]),
    ]
    graph = make.make_graph(
        nodes,
        "face",
        [make.make_tensor_value_info("data", onnx.TensorProto.FLOAT, [batch, 3, 112, 112])],
        [make.make_tensor_value_info("fc1", onnx.TensorProto.FLOAT, [1, 16])],
        [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in values.items()],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 11)], ir_version=6), path)
    return torch.from_numpy(matrix)


@pytest.mark.parametrize(("scales_itself", "batch"), [(True, 1), (False, "N")])
def test_an_onnx_model_embeds(data, tmp_path, scales_itself, batch):
    matrix, images = write_onnx(tmp_path / "m.onnx", scales_itself, batch), random_images(3)
    wanted = torch.nn.functional.avg_pool2d((images - 127.5) / 127.5, 28).flatten(1) @ matrix
    mu, kappa, norm = load_model(tmp_path / "m.onnx")(images)
    torch.testing.assert_close(mu * norm[:, None], wanted, atol=1e-4, rtol=0)
    assert kappa is None
    assert (
        result("embed", tmp_path / "m.onnx", data / "test", "--out", tmp_path / "e.npz")["images"]
        == 25
    )


@pytest.mark.slow
def test_an_onnx_model_teaches_on_unlabelled_images(data, tmp_path):
    write_onnx(tmp_path / "m.onnx", False, "N")
    (tmp_path / "list").write_text("\n".join(map(str, data.glob("train/*/*.png"))))
    settings = {
        "train_dataloader.dataset.ann_file": str(tmp_path / "list"),
        "train_cfg.max_epochs": 8,
    }
    model = tiny_distiller([tmp_path / "m.onnx"], kappa_head=KAPPA)
    student = train(
        tmp_path / "c.py", data, model, custom_hooks=[dict(type="EnsembleHook")], **settings
    )
    mus = [embed(load_model(path), data / "test")["mu"] for path in (student, tmp_path / "m.onnx")]
    assert (mus[0] * mus[1]).sum(axis=1).mean() > 0.5
    (tmp_path / "m.onnx").write_text("junk")
    assert "cannot load" in refusal("train", tmp_path / "c.py")


@pytest.mark.slow
def test_an_onnx_model_is_converted_aligned_and_given_a_kappa(trained, data, tmp_path):
    write_onnx(tmp_path / "m.onnx", True, "N")
    converted = result("convert", tmp_path / "m.onnx", "--out", tmp_path / "a.pth")
    assert converted["space_id"] == load_model(tmp_path / "m.onnx").space_id
    (tmp_path / "m.onnx").unlink()
    flags = "--to", trained.first, "--data", data / "train", "--out", tmp_path / "b.pth"
    result("align", tmp_path / "a.pth", *flags)
    result("fit-kappa", tmp_path / "b.pth", data / "train", "--out", tmp_path / "c.pth")
    fused = load_model([tmp_path / "c.pth", trained.members[0]])(random_images(2))
    assert (fused.kappa > 0).all()
