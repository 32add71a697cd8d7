"""An ONNX recogniser, whoever exported it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.models.backbones.onnx import OnnxBackbone, channels_first
from mmhyperface.models.families import Family, Weights
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import rebuild
from mmhyperface.onnx import graphs
from mmhyperface.onnx.networks import Network
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorer import Tempering

_LAST_WAISTS = 24


@MODELS.register_module()
class LengthHead(nn.Module):
    """Read raw κ from an export's embedding, whose length is ``scale · κ^power``."""

    def __init__(self, in_shape: Sequence[int], scale: float, power: float) -> None:
        super().__init__()
        self.tempering = Tempering(scale=scale, power=power)

    def forward(self, features: Tensor, norm: Tensor) -> Tensor:
        return self.tempering.raw(norm)


def _own_scaling(black: float, step: float) -> dict[str, float]:
    """Say what a graph must be fed whose first weights see 0 as ``black``, and 1 as ``step`` more.

    Those weights expect pixels around zero. A graph that hardly moves for a step of 1, or whose
    zero lies far up, is therefore made for 0 to 255; one whose zero is near a half, for 0 to 1.
    """
    if abs(step) < 0.05 or -black / step > 20:
        return dict(mean=0.0, std=1.0)
    return dict(mean=0.0, std=255.0) if 0.25 < -black / step < 0.75 else {}


def look_inside(graph: bytes, plain: Network) -> tuple[dict[str, Any], dict[str, float]]:
    """Return the backbone's config, with its last feature map; and any scaling that it asks for."""
    inner, batch = plain.model.graph, plain.batch or 2
    entry = graphs.first_weighed(inner, plain.output) or plain.input
    names = list(dict.fromkeys([entry, *graphs.waists(inner, plain.output)[-_LAST_WAISTS:]]))
    network = Network(graph, plain.source, plain.size, names)
    black, grey = (network.run(np.full((batch, 3, *plain.size), level), names) for level in (0, 1))
    backbone = dict(type="OnnxBackbone", graph_bytes=len(graph), out_channels=plain.dim)
    for name, values in zip(names, grey, strict=True):
        floats = isinstance(values, np.ndarray) and values.dtype.kind == "f"
        if floats and values.ndim in (3, 4) and len(values) == batch:
            shape = channels_first(torch.from_numpy(values)).shape[1:]
            if name != plain.input and shape[0] > 1 and shape[1:].numel() > 1:
                backbone.update(tap=name, tap_shape=tuple(shape))
    if plain.dtype.kind in "iu":
        return backbone, dict(mean=0.0, std=1.0)
    low, high = (float(np.mean(values[0], dtype=float)) for values in (black, grey))
    return backbone, _own_scaling(low, high - low) if abs(high - low) > 0 else {}


def tapped(model: Recognizer) -> Recognizer:
    """Find the last feature map of an ONNX model whose checkpoint does not name one."""
    backbone = getattr(model, "backbone", None)
    if not isinstance(backbone, OnnxBackbone) or backbone.taps:
        return model
    graph = backbone.graph.cpu().numpy().tobytes()
    found, _ = look_inside(graph, backbone.network(model.preprocess.size))
    state = {k: v for k, v in model.state_dict().items() if not k.startswith("kappa_head.")}
    settings = dict(model.record()["model"], backbone=found, kappa_head=None)
    again = rebuild(settings, state, str(model.source), classifier=True)
    again.join_space(model.space_id)
    return again.to(model.device)


def _own_export(graph: bytes, weights: Weights) -> tuple[bytes, dict[str, Any]]:
    """If ``export`` wrote the graph, note its space and scorer, and have it give κ μ."""
    model = graphs.parse(graph, weights.path)
    said = {entry.key: entry.value for entry in model.metadata_props}
    apart = [output.name for output in model.graph.output] == ["mu", "kappa"]
    if "written_by" not in said or not (apart or "length" in said):
        return graph, {}
    try:
        newer = int(said["format_version"]) > graphs.EXPORT_VERSION
        tempering = {key: float(json.loads(said["tempering"])[key]) for key in Tempering._fields}
        weights.record = dict(space_id=said["space_id"], tempering=tempering)
        weights.record["ratio"] = json.loads(said.get("ratio", "null"))
        parts = dict(scorer=json.loads(said["scorer"])) if "scorer" in said else {}
    except (KeyError, TypeError, ValueError):
        raise InputError(f"The metadata of {weights.path} is damaged. Export it again.") from None
    if newer:
        raise InputError(f"{weights.path} has a newer format. Upgrade mmhyperface.")
    if apart:
        graphs.merge_outputs(model.graph)
    elif said["length"] != "kappa":
        return graph, parts
    return model.SerializeToString(), dict(parts, kappa_head=dict(type="LengthHead", **tempering))


def _translate(weights: Weights) -> tuple[dict[str, Any], dict[str, Tensor]]:
    graph, size = graphs.read_graph(weights.source), weights.preprocess.get("size")
    graph, own_parts = _own_export(graph, weights)
    network = Network(graph, weights.path, (size, size) if isinstance(size, int) else size)
    backbone, scaling = look_inside(graph, network)
    scaling = {} if weights.record else scaling
    if len(network.outputs) > 1:
        weights.notes.append(f"Of its outputs, {network.output!r} is taken for the embedding.")
    if scaling and not {"mean", "std"} & weights.preprocess.keys():
        weights.notes.append(f"It scales its input, so it is fed 0 to {255 / scaling['std']:g}.")
    preprocess = scaling | weights.framing(network.size)
    parts = dict(backbone=backbone, neck=dict(type="FlattenNeck"), preprocess=preprocess)
    parts.update(own_parts)
    return parts, {"backbone.graph": torch.frombuffer(bytearray(graph), dtype=torch.uint8)}


FAMILY = Family("ONNX", lambda weights: Path(weights.source).suffix.lower() == ".onnx", _translate)
