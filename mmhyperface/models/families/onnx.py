"""An ONNX recogniser, as insightface ships them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmhyperface.errors import InputError
from mmhyperface.models.backbones.onnx import library, open_session
from mmhyperface.models.families import Family, Weights


def _translate(weights: Weights) -> tuple[dict[str, Any], dict[str, Tensor]]:
    path = weights.path
    if not path.is_file():
        raise InputError(f"There is no model {path}. Correct the path.")
    graph = path.read_bytes()
    session = open_session(graph, path)
    inputs, outputs = (
        [e.shape for e in side] for side in (session.get_inputs(), session.get_outputs())
    )
    if [output.name for output in session.get_outputs()] == ["mu", "kappa"]:
        raise InputError(f"{path} was exported for other programs. Give its checkpoint.")
    ranks = [len(shape) for shape in (*inputs, *outputs)]
    if ranks != [4, 2] or inputs[0][1] != 3 or session.get_inputs()[0].type != "tensor(float)":
        raise InputError(
            f"{path} maps {inputs} to {outputs}, so it is no recogniser. Give a model from one "
            "float32 [N, 3, H, W] input to one [N, D] output."
        )
    height, width = (side if isinstance(side, int) else 112 for side in inputs[0][2:])
    blank = {session.get_inputs()[0].name: np.zeros((1, 3, height, width), dtype=np.float32)}
    dim = session.run(None, blank)[0].shape[1]
    # insightface's rule: a graph that starts by subtracting and multiplying scales for itself.
    names = [node.name for node in library("onnx").load_from_string(graph).graph.node[:8]]
    scales = all(
        any(n.startswith(op) for n in names) for op in (("Sub", "_minus"), ("Mul", "_mul"))
    )
    parts = dict(
        backbone=dict(type="OnnxBackbone", graph_bytes=len(graph), out_channels=dim),
        neck=dict(type="FlattenNeck"),
        preprocess={
            **(dict(mean=0.0, std=1.0) if scales else {}),
            **weights.framing((height, width)),
        },
    )
    state = {"backbone.graph": torch.frombuffer(bytearray(graph), dtype=torch.uint8)}
    return parts, state


FAMILY = Family("ONNX", lambda weights: weights.path.suffix.lower() == ".onnx", _translate, True)
