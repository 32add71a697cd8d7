"""Where a graph is run, and in what form."""

import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import random_images
from processes import on_ranks
from simulated import DEVICE, on_device, play_cuda
from torch import nn

from mmhyperface.models import FaceRecognizer
from mmhyperface.models.families.onnx import tapped
from mmhyperface.onnx import networks, quantising
from mmhyperface.onnx.rewriting import for_cpu

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Gelu(nn.Module):
    def forward(self, x):
        return x * (0.5 * (torch.erf(x / 2**0.5) + 1))  # In the order of torch's newer exporter.


@pytest.fixture(scope="module")
def net():
    """Only the PRelus on 6 channels and on vectors have no faster form."""
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 32, 14, 14), nn.PReLU(32)),
        *(nn.Conv2d(32, 32, 5, groups=16), nn.PReLU()),
        *(nn.Conv2d(32, 32, 3, padding=1, groups=8), Gelu()),
        *(nn.Conv2d(32, 6, 1), nn.PReLU(6)),
        *(nn.Flatten(), nn.Linear(96, 16), nn.PReLU(16)),
    )
    for layer in net:
        if isinstance(layer, nn.PReLU):
            nn.init.uniform_(layer.weight, -2, 2)
    return net.eval().requires_grad_(False)


def exported(net, folder, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example, path = (torch.ones(1, 3, 112, 112),), folder / "m.onnx"
        torch.onnx.export(net, example, path, output_names=["mu"], dynamo=False, **options)
    return path.read_bytes()


@pytest.fixture(scope="module")
def graph(net, tmp_path_factory):
    return exported(net, tmp_path_factory.mktemp("graph"))


@pytest.mark.parametrize("form", ["plain", "unfolded", "weights as inputs", "8 bits"])
def test_a_rewritten_graph_gives_the_same_without_its_slow_operations(net, tmp_path, form):
    options = dict(
        opset_version=11 if form == "weights as inputs" else 17,
        keep_initializers_as_inputs=form == "weights as inputs",
        do_constant_folding=form != "unfolded",
    )
    model = onnx.load_from_string(exported(net, tmp_path, **options))
    x = torch.randn(1, 3, 112, 112)
    feed, wanted = {model.graph.input[0].name: x.numpy()}, net(x)
    if form == "8 bits":
        quantising.quantise(model.graph)
        (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(tmp_path / "run.onnx"), 3
    session = onnxruntime.InferenceSession(for_cpu(model).SerializeToString(), settings)
    np.testing.assert_allclose(session.run(None, feed)[0], wanted, atol=1e-5)
    nodes = onnx.load(tmp_path / "run.onnx").graph.node
    kinds = Counter(node.op_type for node in nodes)
    assert kinds["Erf"] == kinds["Tile"] == kinds["Cast"] == 0
    if kinds["ReorderOutput"]:  # This processor has the blocked layout.
        assert kinds["PRelu"] == 2
        assert all(node.domain.endswith("nchwc") for node in nodes if node.op_type == "Conv")


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_images_keep_their_order_however_threads_share_them(net, graph, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    inside = next(
        n.output[0] for n in onnx.load_from_string(graph).graph.node if "Rel" in n.op_type
    )
    network = networks.Network(graph, "a model", taps=[inside])
    for count in (1, 3, 13):
        tap, mu = network((x := torch.randn(count, 3, 112, 112)).numpy(), [inside, "mu"])
        np.testing.assert_allclose(mu, net(x), atol=1e-5)
        np.testing.assert_allclose(tap, net[:2](x), atol=1e-5)


@pytest.fixture
def gpu_build(monkeypatch):
    """Play onnxruntime-gpu beside a GPU. It notes how each session was opened."""
    state, real = SimpleNamespace(opened=[], starts=True), onnxruntime.InferenceSession

    def session(graph, options, providers):
        state.opened.append((graph, providers))
        made = real(graph, options, providers=[CPU])
        if len(providers) > 1 and state.starts:
            made.get_providers = lambda: [CUDA, CPU]
        return made

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    return state


@pytest.mark.filterwarnings("error")
def test_a_graph_runs_on_the_device_that_is_asked_for(graph, gpu_build):
    networks.open_session(graph, "a model")
    networks.open_session(graph, "a model", torch.device("cuda:1"))
    (rewritten, on_cpu), on_gpu = gpu_build.opened
    assert on_cpu == [CPU] and rewritten != graph
    assert on_gpu == (graph, [(CUDA, dict(device_id=1)), CPU])


def test_a_gpu_that_onnxruntime_cannot_use_gets_the_right_remedy(graph, gpu_build, monkeypatch):
    gpu_build.starts = False
    with pytest.warns(UserWarning, match="could not start CUDA") as caught:
        networks.open_session(graph, "a model", torch.device("cuda:0"))
    assert "pip" not in str(caught[0].message)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.warns(UserWarning, match="onnxruntime onnxruntime-gpu && pip install onnxruntime-"):
        networks.open_session(graph, "a model", torch.device("cuda:0"))


def moved_about(graph):
    play_cuda()
    backbone = dict(type="OnnxBackbone", graph_bytes=len(graph), out_channels=16)
    model, devices = FaceRecognizer(backbone, dict(type="FlattenNeck")).eval(), []
    model.backbone.graph.copy_(torch.tensor(list(graph)))
    for device in ("cpu", DEVICE):
        model.to(device)(random_images(1).to(device))
        devices.append(str(model.backbone.network((112, 112)).device))
    return devices, on_device(tapped(model)(random_images(1).to(DEVICE)).mu)


@pytest.mark.slow
def test_a_models_graph_follows_it_to_another_device(graph):
    assert on_ranks(1, moved_about, graph) == (["cpu", str(DEVICE)], True)
