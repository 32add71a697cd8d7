"""One small network, exported in the ways that people export theirs."""

import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import random_images, refusal, result, run
from torch import nn

from mmhyperface.apis import embed, load_model
from mmhyperface.models import FaceRecognizer
from mmhyperface.models.storage import save_recognizer

MEAN, STD = (torch.tensor(v).view(3, 1, 1) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


class Net(nn.Module):
    def __init__(self, before=None, after=None, rows=-1, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.before, self.after, self.rows = before or nn.Identity(), after or nn.Identity(), rows
        self.stem, self.block = nn.Conv2d(3, 8, 28, 28, bias=False), nn.Conv2d(8, 8, 1, bias=False)
        self.fc = nn.Linear(128, 16, bias=False)

    def features(self, x):
        return (x := self.stem(self.before(x))) + self.block(x).tanh()

    def forward(self, x):
        return self.after(self.fc(self.features(x).reshape(self.rows, 128)))


def export(path, net, shape=(1, 3, 112, 112), dtype=torch.float32, opset=17):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.ones(shape, dtype=dtype),)
        torch.onnx.export(net.eval(), example, path, opset_version=opset, dynamo=False)
    return path


def centred(x):
    return (x - 127.5) / 127.5


def with_norm(x):
    return x.norm(dim=1, keepdim=True), x, x.sum()


FORMS = {
    "plain": (Net(), {}),
    "subtracts and divides": (Net(centred), dict(opset=11)),
    "multiplies and adds": (Net(lambda x: x * (1 / 127.5) + -1), dict(opset=20)),
    "takes 0 to 1": (Net(lambda x: (x - 0.5) * 2), {}),
    "bytes, channels last": (
        Net(lambda x: centred(x.permute(0, 3, 1, 2).float())),
        dict(shape=(1, 112, 112, 3), dtype=torch.uint8),
    ),
    "half": (Net().half(), dict(dtype=torch.half)),
    "only one image": (Net(rows=1), {}),
    "only three images": (Net(rows=3), dict(shape=(3, 3, 112, 112))),
    "several outputs": (Net(after=with_norm), {}),
    "ends in a map": (Net(after=lambda x: x[:, :, None, None]), {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_networks_embedding_and_map(tmp_path, form):
    net, options = FORMS[form]
    images, tolerance = random_images(4), 2e-2 if form == "half" else 1e-4
    model = load_model(export(tmp_path / "m.onnx", net, **options))
    features, raw, _ = model.run(images)
    torch.testing.assert_close(raw, Net()(centred(images)), atol=tolerance, rtol=0)
    torch.testing.assert_close(features, Net().features(centred(images)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("form", ["bytes, channels last", "only three images"])
def test_a_form_with_an_unusual_input_exports_again(tmp_path, form):
    net, options = FORMS[form]
    path = export(tmp_path / "m.onnx", net, **options)
    done = result("export", path, "--out", tmp_path / "again.onnx")
    assert done["differences"]["mu"] < 1e-4
    onnx.checker.check_model(tmp_path / "again.onnx")


def test_an_export_is_checked_on_the_cpu_where_nothing_rounds_to_tf32(tmp_path, monkeypatch):
    def session(graph, options, providers):
        assert providers == ["CPUExecutionProvider"]
        return real(graph, options)

    real, (net, options) = onnxruntime.InferenceSession, FORMS["half"]
    path = export(tmp_path / "m.onnx", net, **options)
    gpu = SimpleNamespace(is_available=lambda: True, current_device=lambda: 0)
    beside_a_gpu = SimpleNamespace(**vars(torch) | dict(cuda=gpu))
    monkeypatch.setattr("mmhyperface.onnx.networks.torch", beside_a_gpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    assert result("export", path, "--out", tmp_path / "again.onnx")["differences"]["mu"] < 1e-3
    onnx.checker.check_model(tmp_path / "again.onnx")


@pytest.mark.parametrize(
    ("scaling", "std"),
    [
        (lambda x: (x / 255 - MEAN) / STD, 1),
        (lambda x: x.flip(1) - 255 * MEAN, 1),
        (lambda x: x / 255, 1),
        (lambda x: (x - MEAN) / STD, 255),
        (lambda x: centred(x * 127.5 + 127.5), 127.5),
        (lambda x: (x - x.mean()) * x.var().add(1).rsqrt(), 127.5),
    ],
)
def test_what_a_graph_is_fed_follows_from_what_it_does(tmp_path, scaling, std):
    model = load_model(export(tmp_path / "m.onnx", Net(scaling)))
    assert model.preprocess.settings["std"] == [std] * 3


def test_a_branch_does_not_hide_the_map_or_the_scaling(tmp_path):
    net, path = Net(centred), tmp_path / "m.onnx"
    model = onnx.load(export(path, net))
    make, last = onnx.helper, model.graph.output[0]
    inner = make.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, None)
    branch = make.make_graph([make.make_node("Identity", [last.name], ["inner"])], "b", [], [inner])
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
    model.graph.node.append(
        make.make_node("If", ["yes"], ["e"], then_branch=branch, else_branch=branch)
    )
    last.name = "e"
    onnx.save(model, path)
    found = load_model(path)
    assert (found.feature_shape, found.preprocess.settings["std"]) == ((8, 4, 4), [1, 1, 1])


def test_weights_beside_a_graph_are_its_own_from_any_folder(tmp_path, monkeypatch):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        path = export(tmp_path / f"{seed}/m.onnx", Net(seed=seed))
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data")
    monkeypatch.chdir(tmp_path / "0")
    assert result("convert", path, "--out", "m.pth")["space_id"] != load_model("m.onnx").space_id
    whole = (beside := path.with_name("m.data")).read_bytes()
    beside.write_bytes(whole[:-100])
    message = refusal("convert", path, "--out", "x")  # Older onnx leaves it to onnxruntime.
    assert "m.data does not hold the weights" in message or "size mismatch" in message
    beside.unlink()
    beside.symlink_to(tmp_path / "0/m.data")
    assert "keeps its weights in m.data" in refusal("convert", path, "--out", "x")
    raw = load_model("m.pth").run(images := random_images(2)).outputs
    torch.testing.assert_close(raw, Net(seed=1)(centred(images)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("net", "shape", "words"),
    [
        (Net(after=lambda x: x.view(-1, 4, 4)), (1, 3, 112, 112), "gives [(1, 4, 4)]"),
        (Net(lambda x: x.repeat(1, 3, 1, 1)), (1, 1, 112, 112), "takes [[1, 1, 112, 112]]"),
        (Net(after=lambda x: x.log()), (1, 3, 112, 112), "NaN"),
    ],
)
def test_a_graph_that_is_no_sound_recogniser_is_refused(tmp_path, net, shape, words):
    message = refusal("convert", export(tmp_path / "m.onnx", net, shape), "--out", tmp_path / "m")
    assert words in message and "m.onnx" in message


def test_a_graph_that_fails_when_run_gets_one_line(tmp_path):
    path = export(tmp_path / "m.onnx", Net())
    message = refusal("convert", path, "--size", 56, 56, "--out", tmp_path / "m")
    assert "cannot run" in message and "m.onnx" in message and message.count("\n") == 1


def test_collapsed_embeddings_are_noticed_once_and_sound_ones_never(data, tmp_path):
    path, faces = export(tmp_path / "m.onnx", Net(centred)), data / "test/p20"
    assert "collapsed" not in run("embed", path, faces, "--out", tmp_path / "e.npz")[2]
    result("convert", path, "--mean", 127.5, "--std", 127.5, "--out", twice := tmp_path / "m.pth")
    for command in (
        ("embed", twice, faces, "--out", tmp_path / "e.npz", "--batch-size", 2),
        ("verify", twice, faces / "0.png", faces / "1.png"),
        ("fit-kappa", twice, data / "test", "--ignore-labels", "--out", tmp_path / "k.pth"),
    ):
        log = run(*command)[2]
        assert log.count("m.pth have collapsed") == 1 and "scaling or the channel order" in log


def test_a_checkpoint_without_a_tap_gets_one_with_its_kappa_and_exports_as_one_file(data, tmp_path):
    graph = export(tmp_path / "m.onnx", Net(after=with_norm), opset=11).read_bytes()
    backbone = dict(type="OnnxBackbone", graph_bytes=len(graph), out_channels=16)
    old = FaceRecognizer(backbone, dict(type="FlattenNeck"))
    old.backbone.graph.copy_(torch.tensor(list(graph)))
    save_recognizer(tmp_path / "old.pth", old)
    result("fit-kappa", tmp_path / "old.pth", data / "train", "--out", tmp_path / "k.pth")
    model, images = load_model(tmp_path / "k.pth"), random_images(3)
    assert (model.feature_shape, model.space_id) == ((8, 4, 4), old.space_id)
    assert embed(model, data / "test")["kappa_raw"].std() > 1
    result("export", tmp_path / "k.pth", "--out", tmp_path / "k.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "k.onnx").run(
        None, dict(data=centred(images).numpy())
    )
    wanted = model.embed_arrays(images, flip=False)
    assert np.allclose(found[0], wanted["mu"], atol=1e-5) and np.allclose(
        found[1], wanted["kappa"], 1e-4
    )
