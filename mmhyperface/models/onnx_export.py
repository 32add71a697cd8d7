"""A recogniser as one ONNX graph, from arcface_torch's input to μ and tempered κ."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmhyperface.io.images import CROP_SIZE
from mmhyperface.io.onnx_graphs import inputs_of, library, parse
from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.models.recognizer import Recognizer

HALF_RANGE = 127.5
_OPSET = 17


class _Traced(nn.Module):
    """A function of a model, as the module that the exporter wants."""

    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _trace(
    model: Recognizer,
    function: Callable[..., Any],
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
) -> Any:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # Whether the trace holds for other inputs is checked afterwards, on two batch sizes.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Traced(model, function).eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            opset_version=_OPSET,
            dynamo=False,
        )
    return parse(buffer.getvalue(), "the traced graph")


def _ending(model: Recognizer, embedding: Any) -> tuple[Tensor, ...]:
    return (embedding.mu, model.temper(embedding.kappa)) if model.has_kappa else (embedding.mu,)


def _spliced(model: Any, example: Tensor, outputs: list[str]) -> Any:
    """Put our own parts before and after an ONNX backbone's graph."""
    onnx, network = library("onnx"), model.backbone.network(model.preprocess.size)
    names, kind = (
        [*model.backbone.taps, network.output],
        torch.from_numpy(np.zeros(0, network.dtype)),
    )

    def before(images: Tensor) -> Tensor:
        x = model.preprocess(images * HALF_RANGE + HALF_RANGE)
        x = x.permute(0, 2, 3, 1) if network.channels_last else x
        return (x if kind.is_floating_point() else x.round()).to(kind.dtype)

    def after(*tensors: Tensor) -> tuple[Tensor, ...]:
        return _ending(model, model.run_from(model.backbone.tidy(*tensors)).embedding)

    inner = onnx.compose.add_prefix(network.model, "backbone/")
    given = network(np.ones((2, 3, *network.size)), names)
    tensors = {f"backbone/{n}": torch.from_numpy(x) for n, x in zip(names, given, strict=True)}
    front = _trace(model, before, dict(data=example), [inputs_of(inner.graph)[0].name])
    front = onnx.compose.add_prefix(front, "front/", rename_inputs=False, rename_outputs=False)
    back = _trace(model, after, tensors, outputs)
    del inner.graph.output[len(network.outputs) :]  # Taps have no type, which a converter needs.
    version = max(_OPSET, *(o.version for o in inner.opset_import if o.domain in ("", "ai.onnx")))
    convert = library("onnx.version_converter").convert_version
    parts = [convert(part, version) for part in (front, inner, back)]
    graph = onnx.helper.make_graph(
        [node for part in parts for node in part.graph.node],
        "recognizer",
        parts[0].graph.input,
        parts[2].graph.output,
        [tensor for part in parts for tensor in part.graph.initializer],
    )
    for entry in (*graph.input, *graph.output) if network.batch else ():
        entry.type.tensor_type.shape.dim[0].dim_value = network.batch
    return onnx.helper.make_model(
        graph,
        opset_imports=parts[1].opset_import,
        functions=inner.functions,
        ir_version=max(part.ir_version for part in parts),
    )


def as_onnx(model: Recognizer) -> Any:
    """Return a graph from ``data`` to ``mu`` and, if the model has one, ``kappa``."""
    outputs = ["mu", "kappa"][: 1 + model.has_kappa]
    example = torch.zeros(2, 3, CROP_SIZE, CROP_SIZE)

    def whole(images: Tensor) -> tuple[Tensor, ...]:
        return _ending(model, model.embed_once(images * HALF_RANGE + HALF_RANGE))

    if isinstance(getattr(model, "backbone", None), OnnxBackbone):
        graph = _spliced(model, example, outputs)
    else:
        graph = _trace(model, whole, dict(data=example), outputs)
    graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = model.dim
    return graph
