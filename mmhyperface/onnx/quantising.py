"""An exported graph in 8 bits, but for the tensors that cannot bear it."""

import copy
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.inference.embedding import faces_a_second
from mmhyperface.onnx.exporting import HALF_RANGE
from mmhyperface.onnx.graphs import image_path, library, silence
from mmhyperface.onnx.networks import Network
from mmhyperface.people.pairs import all_pairs
from mmhyperface.people.splitting import sample_people
from mmhyperface.progress import tracked
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.structures.embedding import FaceEmbedding

_FEWEST_IMAGES, _CALIBRATED, _PROBED, _MEASURED, _BATCH = 16, 128, 32, 2000, 8
_WEIGHING = ["Conv", "MatMul", "Gemm"]
_ALLOWED_DEGREES = 4.0
"""How far 8-bit activations may move μ on average, beyond what 8-bit weights do."""


def _read(faces: FaceSet, indices: Sequence[int]) -> np.ndarray:
    images = np.stack([faces.read(index) for index in indices]).transpose(0, 3, 1, 2)
    return images.astype(np.float32) / HALF_RANGE - 1


def _run(network: Network, images: np.ndarray) -> list[np.ndarray]:
    starts = range(0, len(images), _BATCH)
    parts = [network(images[start : start + _BATCH], network.outputs) for start in starts]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _open(model: Any, taps: Sequence[str] = ()) -> Network:
    return Network(model.SerializeToString(), "the exported graph", taps=taps, gpu=False)


def _mean_degrees(a: np.ndarray, b: np.ndarray) -> float:
    return float(degrees_between(torch.from_numpy(a), torch.from_numpy(b)).mean())


def _all_in_8_bits(model: Any, images: np.ndarray, batch: int) -> Any:
    """Quantise the weighing layers on the way to μ. Those that serve only κ stay as they are."""
    onnx, tools = library("onnx"), library("onnxruntime.quantization")
    model = copy.deepcopy(model)
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}/{node.name}"
    constants = {tensor.name for tensor in model.graph.initializer}
    layers = [
        node.name
        for node in image_path(model.graph, "mu")
        if node.op_type in _WEIGHING
        and node.input[1] in constants
        and "kappa_head" not in node.name + node.input[1]
    ]
    feeds = (dict(data=images[n : n + batch]) for n in range(0, len(images) - batch + 1, batch))
    with tempfile.TemporaryDirectory() as folder, silence():
        onnx.save(model, given := Path(folder, "float.onnx"))
        tools.quantize_static(
            given,
            made := Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=_WEIGHING,
            nodes_to_quantize=layers,
            per_channel=True,
            activation_type=tools.QuantType.QUInt8,
            extra_options=dict(QuantizeBias=False),
        )
        return onnx.load(made)


def _roughest_first(model: Any, plain: Any, images: np.ndarray) -> list[str]:
    """Order the quantised activations by their step, against their usual channel's spread."""
    values = {t.name: library("onnx.numpy_helper").to_array(t) for t in model.graph.initializer}
    known = {name for node in plain.graph.node for name in node.output} | {"data"}
    rounding = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    steps = {node.input[0]: float(values[node.input[1]]) for node in rounding}
    names = [name for name in steps if name in known]
    found = _open(plain, names)(images[:2], names)
    spreads = {name: np.abs(x - np.median(x)).mean() for name, x in zip(names, found, strict=True)}
    return sorted(steps, key=lambda name: spreads.get(name, 0) / steps[name])


def _unpacked_on_loading(nodes: list[Any], graph: Any) -> list[Any]:
    """Have layers with a float input scale their weights by plain operations.

    A runtime does those once, and a ``DequantizeLinear`` in every run, at a third of the speed.
    """
    onnx, stored = library("onnx"), {tensor.name: tensor for tensor in graph.initializer}
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    plain = {n.input[1] for n in nodes if n.op_type in _WEIGHING and n.input[0] not in rounded}
    found = []
    for node in nodes:
        if node.op_type != "DequantizeLinear" or node.output[0] not in plain:
            found.append(node)
            continue
        (weight, scale, *_), (out,) = node.input, node.output
        axis = next((own.i for own in node.attribute if own.name == "axis"), 1)
        stored[scale].dims[1:] = [1] * (len(stored[weight].dims) - 1 - axis)
        found.append(
            onnx.helper.make_node("Cast", [weight], [f"{out}/"], to=onnx.TensorProto.FLOAT)
        )
        found.append(onnx.helper.make_node("Mul", [f"{out}/", scale], [out]))
    return found


def _with_floats(model: Any, tensors: Sequence[str]) -> Any:
    """Take out the rounding of some activations."""
    graph, wanted = (model := copy.deepcopy(model)).graph, set(tensors)
    nodes = list(graph.node)
    rounded = {
        node.output[0]: node.input[0]
        for node in nodes
        if node.op_type == "QuantizeLinear" and node.input[0] in wanted
    }
    source = {
        node.output[0]: rounded[node.input[0]]
        for node in nodes
        if node.input[:1] and node.input[0] in rounded
    }
    nodes = [node for node in nodes if node.output[0] not in (rounded.keys() | source.keys())]
    for node in nodes:
        node.input[:] = [source.get(name, name) for name in node.input]
    nodes = _unpacked_on_loading(nodes, graph)
    used = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.initializer.extend(weights)
    return model


def _measure(models: dict[str, Any], faces: FaceSet, used: Sequence[int]) -> dict[str, Any]:
    people = sample_people(faces, _MEASURED)
    rest = np.setdiff1d(spread(len(faces), 2 * _CALIBRATED + 1), used)
    indices = np.concatenate(people) if len(people) > 1 else rest if len(rest) else np.array(used)
    images, found, outputs = _read(faces, indices.tolist()), dict[str, Any](), []
    for name, model in tracked(models.items(), "Measuring", "model"):
        outputs.append(own := _run(network := _open(model), images))
        speed = faces_a_second(partial(_run, network), images[:_BATCH])
        found[name] = dict(bytes=model.ByteSize(), faces_a_second=speed, eer=None)
        if len(people) > 1:
            scorer = build_scorer("mls" if len(own) > 1 else "cosine")
            pairs = all_pairs(np.array([faces.label(index) for index in indices.tolist()]))
            found[name]["eer"] = Roc(scorer.pairs(pairs, FaceEmbedding(*own)), pairs.same).eer()
    before, after = outputs
    kappa = float(np.abs(after[1] / before[1] - 1).mean()) if len(before) > 1 else None
    degrees = _mean_degrees(before[0], after[0])
    return dict(found, images=len(images), degrees=degrees, kappa_error=kappa)


def quantise(plain: Any, faces: FaceSet) -> tuple[Any, dict[str, Any]]:
    """Return a graph from ``as_onnx`` in 8 bits, and the size, speed and error of both."""
    if len(faces) < _FEWEST_IMAGES:
        raise InputError(
            f"{faces.source} has {len(faces)} images, and --int8 needs {_FEWEST_IMAGES}. Give "
            f"{2 * _CALIBRATED} or more, like those that the model will meet."
        )
    used = spread(len(faces), min(_CALIBRATED, len(faces) // 2))
    images, network = _read(faces, used), _open(plain)
    whole = _all_in_8_bits(plain, images, network.batch or _BATCH)
    order, probe = _roughest_first(whole, plain, images), images[spread(len(images), _PROBED)]
    wanted = _run(network, probe)[0]

    def error(count: int) -> float:
        found = _run(_open(_with_floats(whole, order[:count])), probe)[0]
        return _mean_degrees(found, wanted)

    limit = np.hypot(error(len(order)), _ALLOWED_DEGREES)  # Independent errors add in squares.
    count = bisect_left(range(len(order)), True, key=lambda count: bool(error(count) <= limit))
    model = _with_floats(whole, order[:count])
    figures = _measure(dict(float=plain, int8=model), faces, used)
    return model, dict(figures, activations=len(order), float_activations=count)
