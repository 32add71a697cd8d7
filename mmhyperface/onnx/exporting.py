"""A recogniser as one ONNX graph, from arcface_torch's input to μ and tempered κ."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.recognizer import Pass, Recognizer
from mmhyperface.onnx.graphs import inputs_of, library, silence
from mmhyperface.structures.embedding import FaceEmbedding

HALF_RANGE = 127.5
_OPSET, _IR_VERSION = 18, 8
Ending = Callable[[Pass], tuple[Tensor, ...]]
"""Picks a graph's outputs."""


def _example() -> Tensor:
    return torch.zeros(2, 3, CROP_SIZE, CROP_SIZE)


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
    library("onnxscript")
    with silence(), torch.no_grad():
        # Whether the graph holds for other inputs is checked afterwards, on two batch sizes.
        program: Any = torch.onnx.export(
            _Traced(model, function).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),),
            opset_version=_OPSET,
            dynamo=True,
            optimize=True,
            verbose=False,
        )
    return _tidied(program.model_proto)


def _tidied(model: Any) -> Any:
    """Drop the exporter's notes, which hold local paths and which older runtimes refuse."""
    graph, model.ir_version = model.graph, _IR_VERSION
    for node in graph.node:
        if any(
            "kappa_head" in note.value for note in node.metadata_props if note.key == "namespace"
        ):
            node.name = f"kappa_head/{node.name}"
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for entry in (*graph.input, *graph.output):
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def _joined(parts: Sequence[Any], batch: int | None) -> Any:
    """Make one graph of several, in which each reads the input or what earlier ones give."""
    onnx, convert = library("onnx"), library("onnx.version_converter").convert_version
    usual = (o.version for part in parts for o in part.opset_import if o.domain in ("", "ai.onnx"))
    version = max(usual)
    converted = [convert(part, version) for part in parts]
    graph = onnx.helper.make_graph(
        [node for part in converted for node in part.graph.node],
        "recognizer",
        converted[0].graph.input,
        converted[-1].graph.output,
        [tensor for part in converted for tensor in part.graph.initializer],
    )
    for entry in (*graph.input, *graph.output) if batch else ():
        entry.type.tensor_type.shape.dim[0].dim_value = batch
    return onnx.helper.make_model(
        graph,
        opset_imports={o.domain: o for part in converted for o in part.opset_import}.values(),
        functions={(f.domain, f.name): f for part in parts for f in part.functions}.values(),
        ir_version=max(part.ir_version for part in converted),
    )


def _inside(part: Any, prefix: str) -> Any:
    """Rename all of a graph but its inputs and outputs."""
    return library("onnx").compose.add_prefix(
        part, prefix, rename_inputs=False, rename_outputs=False
    )


def _spliced(model: Any, ending: Ending, outputs: Sequence[str]) -> Any:
    """Put our own parts before and after an ONNX backbone's graph."""
    network = model.backbone.network(model.preprocess.size)
    names, kind = (
        [*model.backbone.taps, network.output],
        torch.from_numpy(np.zeros(0, network.dtype)),
    )

    def before(images: Tensor) -> Tensor:
        x = model.preprocess(images * HALF_RANGE + HALF_RANGE)
        x = x.permute(0, 2, 3, 1) if network.channels_last else x
        return (x if kind.is_floating_point() else x.round()).to(kind.dtype)

    def after(*tensors: Tensor) -> tuple[Tensor, ...]:
        return ending(model.run_from(model.backbone.tidy(*tensors)))

    inner = library("onnx").compose.add_prefix(network.model, "backbone/")
    given = network(np.ones((2, 3, *network.size)), names)
    tensors = {f"backbone/{n}": torch.from_numpy(x) for n, x in zip(names, given, strict=True)}
    front = _trace(model, before, dict(data=_example()), [inputs_of(inner.graph)[0].name])
    del inner.graph.output[len(network.outputs) :]  # Taps have no type, which a converter needs.
    back = _trace(model, after, tensors, outputs)
    return _joined([_inside(front, "front/"), inner, back], network.batch)


def _fused(model: FaceEnsemble, ending: Ending, outputs: Sequence[str]) -> Any:
    """Put the members' graphs side by side, and their fusion behind them."""
    parts, tensors, add_prefix = [], dict[str, Tensor](), library("onnx").compose.add_prefix

    def everything(ran: Pass) -> tuple[Tensor, ...]:
        return ran.features.clone(), *ran.embedding

    def after(*given: Tensor) -> tuple[Tensor, ...]:
        members = [FaceEmbedding(*given[n + 1 : n + 4]) for n in range(0, len(given), 4)]
        return ending(model.run_from(given[0], members))

    for number, member in enumerate(model.members):
        part = _graph(member, everything, ["features", *FaceEmbedding._fields])
        parts.append(part := add_prefix(part, f"member{number}/", rename_inputs=False))
        with torch.no_grad():
            examples = everything(member.run(_example()))
        tensors.update(zip((output.name for output in part.graph.output), examples, strict=True))
    batch = max(part.graph.input[0].type.tensor_type.shape.dim[0].dim_value for part in parts)
    return _joined([*parts, _trace(model, after, tensors, outputs)], batch)


def _graph(model: Recognizer, ending: Ending, outputs: Sequence[str]) -> Any:
    def whole(images: Tensor) -> tuple[Tensor, ...]:
        return ending(model.run(images * HALF_RANGE + HALF_RANGE))

    if isinstance(model, FaceEnsemble):
        return _fused(model, ending, outputs)
    if isinstance(getattr(model, "backbone", None), OnnxBackbone):
        return _spliced(model, ending, outputs)
    return _trace(model, whole, dict(data=_example()), outputs)


def _join_windows(windows: Tensor, height: int, width: int, size: int) -> Tensor:
    """For mmpretrain's Swin, whose own turns the batch size into a constant."""
    channels = windows.shape[-1]
    grid = windows.reshape(-1, height // size, width // size, size, size, channels)
    return grid.transpose(2, 3).reshape(-1, height, width, channels)


def as_onnx(model: Recognizer) -> Any:
    """Return a graph from ``data`` to ``mu`` and, if the model has one, ``kappa``."""

    def ending(ran: Pass) -> tuple[Tensor, ...]:
        mu, kappa, _ = ran.embedding
        return (mu, model.scorer.tempering(kappa)) if model.has_kappa else (mu,)

    for part in model.modules():
        if type(part).__name__ == "ShiftWindowMSA":
            part.window_reverse = _join_windows  # type: ignore[assignment]
    graph = _graph(model, ending, ["mu", "kappa"][: 1 + model.has_kappa])
    graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = model.dim
    return graph
