import json
import runpy

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import KAPPA, ROOT, refusal, result, tiny_model

from mmhyperface import vmf
from mmhyperface.apis import FaceInferencer, embed, load_model
from mmhyperface.models.storage import save_recognizer
from mmhyperface.registry import MODELS
from mmhyperface.structures.embedding import FaceEmbedding

GDC = dict(type="GDCNeck", out_channels=16)


@pytest.fixture(scope="module")
def exported(calibrated, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "m.onnx"
    result("export", calibrated.model, "--out", out)
    return out


def check_export(model, data, out):
    wanted = embed(load_model(model), data / "test", False)
    onnx.checker.check_model(out)
    assert str(ROOT).encode() not in out.read_bytes()
    images = np.stack(
        [cv2.imread(str(data / "test" / name))[..., ::-1] for name in wanted["names"]]
    )
    session = onnxruntime.InferenceSession(out)
    outputs = session.run(None, {"data": images.transpose(0, 3, 1, 2).astype("f4") / 127.5 - 1})
    names = [output.name for output in session.get_outputs()]
    assert names == [key for key in ("mu", "kappa") if key in wanted]
    for name, values in zip(names, outputs, strict=True):
        assert values.shape == wanted[name].shape and np.allclose(values, wanted[name], 1e-4, 1e-4)
    assert session.get_modelmeta().custom_metadata_map["space_id"] == load_model(model).space_id
    return session


@pytest.mark.parametrize(
    "parts",
    [
        dict(
            backbone=dict(type="IResNet", depth=[1, 1, 1, 1], width=4),
            preprocess=dict(crop=(100, 40), size=(37, 48)),
            kappa_head=dict(KAPPA, form="fc"),
        ),
        dict(
            backbone=dict(type="MobileFaceNet", width=8, hidden_width=8, blocks=(1, 1, 1, 1)),
            neck=GDC,
            preprocess=dict(crop=(112, 96), channel_order="bgr", mean=[1, 2, 3], std=60),
            kappa_head=dict(KAPPA, use_norm=True),
        ),
        dict(
            backbone=dict(
                type="mmpretrain.SwinTransformer",
                arch=dict(embed_dims=8, depths=[2], num_heads=[1]),
                out_indices=(0,),
                img_size=56,
            ),
            preprocess=dict(size=56),
            kappa_head=None,
        ),
    ],
    ids=lambda parts: parts["backbone"]["type"],
)
def test_each_backbone_exports_as_it_embeds(parts, data, tmp_path):
    settings = tiny_model(**{"head": None, "kappa_head": KAPPA, **parts})
    model = MODELS.build(settings)
    model.take_fit(dict(tempering=dict(scale=3.0, power=0.6)))
    model.rotation = torch.eye(16).roll(1, 0)
    save_recognizer(tmp_path / "m.pth", model)
    result("export", tmp_path / "m.pth", "--out", tmp_path / "m.onnx")
    check_export(tmp_path / "m.pth", data, tmp_path / "m.onnx")


def test_a_graph_that_differs_from_pytorch_is_not_written(tmp_path, monkeypatch):
    class Branching(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(-x if torch.compiler.is_compiling() else x)

    monkeypatch.setitem(MODELS.module_dict, "Branching", Branching)
    backbone = dict(type="Branching", in_channels=3, out_channels=4, kernel_size=8)
    save_recognizer(tmp_path / "m.pth", MODELS.build(tiny_model(backbone=backbone, head=None)))
    assert "differs from PyTorch" in refusal(
        "export", tmp_path / "m.pth", "--out", tmp_path / "m.onnx"
    )
    assert not (tmp_path / "m.onnx").exists()


def test_the_numpy_example_decides_as_verify_does(calibrated, exported, data):
    session = check_export(calibrated.model, data, exported)
    metadata, example = (
        session.get_modelmeta().custom_metadata_map,
        runpy.run_path(ROOT / "examples/onnx_verify.py"),
    )
    assert json.loads(metadata["preprocessing"])["channel_order"] == "rgb"
    crops, decisions = [cv2.imread(str(p))[..., ::-1] for p in sorted(data.glob("test/*/*"))], set()
    inferencer = FaceInferencer(calibrated.model, flip=False)
    for pair in zip(crops, crops[2:], strict=False):
        found, wanted = example["verify"](session, np.stack(pair)), inferencer.verify(*pair)
        assert found["decision"] == wanted["decision"]
        assert found["probability"] == pytest.approx(wanted["probability"], abs=1e-3)
        decisions.add(found["decision"])
    assert len(decisions) == 3
    for dim in (64, 512):  # Models of earlier releases decide by MLS.
        mu = torch.nn.functional.normalize(torch.randn(2, dim, dtype=torch.float64))
        for kappa in torch.logspace(-3, 6, 40, dtype=torch.float64).view(2, -1).T:
            found = example["mutual_likelihood"](mu.numpy(), kappa.numpy())
            assert found == pytest.approx(
                vmf.mutual_likelihood(mu[0], kappa[0], mu[1], kappa[1]).item(), abs=1e-4
            )


def test_a_corrected_export_gives_the_scorers_vectors_in_a_space_of_their_own(
    calibrated, data, tmp_path
):
    command = "export", calibrated.model, "--corrected", "--out", tmp_path / "c.onnx"
    assert "--single-output" in refusal(*command)
    result(*command, "--single-output")
    models = load_model(calibrated.model), load_model(tmp_path / "c.onnx")
    sides = [
        FaceEmbedding(own["mu"], own["kappa_raw"])
        for own in (embed(model, data / "test", flip=False) for model in models)
    ]
    assert np.allclose(sides[1].mu, models[0].scorer.vectors(sides[0]), atol=1e-3)
    assert not np.allclose(sides[0].mu, sides[1].mu, atol=0.01)
    assert models[0].space_id != models[1].space_id
    scores = [model.scorer.matrix(*own[:2] * 2) for model, own in zip(models, sides, strict=True)]
    assert np.allclose(*scores, atol=0.02)


def test_an_export_is_calibrated_as_its_checkpoint_is(calibrated, exported, tmp_path):
    flags = "--far", 0.01, "--reject", 0.25, "--out", tmp_path / "c.pth"
    again = result("calibrate", exported, calibrated.faces, *flags)["with_mirror"]
    before = calibrated.calibration["with_mirror"]
    assert again["kappa_floor"] == pytest.approx(before["kappa_floor"], 1e-3)
    assert again["threshold"] == pytest.approx(before["threshold"], abs=0.5)
    assert FaceInferencer(tmp_path / "c.pth").kappa_floor
    assert load_model(exported).space_id == load_model(calibrated.model).space_id


def test_publishing_keeps_the_model_and_nothing_else(calibrated, trained, data, tmp_path):
    out, folder = tmp_path / "public.pth", str(trained.second.parents[1]).encode()
    assert folder in trained.second.read_bytes()
    assert "optimizer" in result("publish", trained.second, "--out", out)["dropped"]
    published = torch.load(out, weights_only=True)
    assert folder not in out.read_bytes() and "head.weight" not in published["state_dict"]
    assert set(published) == {"state_dict", "mmhyperface", "meta"} and not published["meta"]
    before, after = (embed(load_model(path), data / "test")["mu"] for path in (trained.second, out))
    assert np.array_equal(before, after)
    result("publish", calibrated.model, "--out", out)
    images = sorted(data.glob("test/p20/*"))[:2]
    assert result("verify", out, *images) == result("verify", calibrated.model, *images)
