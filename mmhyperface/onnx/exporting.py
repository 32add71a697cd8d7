"""A recogniser as one ONNX graph, from arcface_torch's input to μ and tempered κ."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.onnx.graphs import library
from mmhyperface.scoring.ratio import Ratio

HALF_RANGE = 127.5
_OPSET, _IR_VERSION = 18, 8


class _Gap:
    """Stands in for an ONNX backbone, which cannot be traced, until its own graph is put there.

    Attributes:
        fed: What that graph takes. The trace gives it as an output.
        given: By name, what that graph gives. The trace takes those as inputs.
    """

    fed: Tensor

    def __init__(self, owner: Any, prefix: str) -> None:
        self.backbone, self.prefix = owner.backbone, prefix
        self.network = network = self.backbone.network(owner.preprocess.size)
        self.dtype = torch.from_numpy(np.zeros(0, network.dtype)).dtype
        names = [*self.backbone.taps, network.output]
        examples = network(np.ones((2, 3, *network.size)), names)
        self.given = {prefix + n: torch.from_numpy(x) for n, x in zip(names, examples, strict=True)}

    def __call__(self, x: Tensor) -> Any:
        x = x.permute(0, 2, 3, 1) if self.network.channels_last else x
        self.fed = (x if self.dtype.is_floating_point else x.round()).to(self.dtype)
        return self.backbone.tidy(*self.given.values())


class _Traced(nn.Module):
    def __init__(self, model: Recognizer, gaps: Sequence[_Gap], ratio: Ratio | None) -> None:
        super().__init__()
        self.model, self.gaps, self.ratio = model, gaps, ratio and ratio.like(torch.zeros(1))

    def forward(self, images: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        rest = iter(given)
        for gap in self.gaps:
            gap.given = {name: next(rest) for name in gap.given}
        mu, kappa, _ = self.model.embed_once(images * HALF_RANGE + HALF_RANGE)
        mu = self.ratio.corrected(mu, kappa) if self.ratio else mu
        outputs = (mu, self.model.scorer.tempering(kappa)) if self.model.has_kappa else (mu,)
        return *outputs, *(gap.fed for gap in self.gaps)


def _trace(model: Recognizer, gaps: Sequence[_Gap], ratio: Ratio | None) -> Any:
    inputs = dict(data=torch.zeros(2, 3, CROP_SIZE, CROP_SIZE))
    outputs = ["mu", "kappa"] if model.has_kappa else ["mu"]
    for gap in gaps:
        inputs.update(gap.given)
        outputs.append(gap.prefix + gap.network.input)
        gap.backbone.forward = gap
    free = {0: torch.export.Dim.DYNAMIC}
    logged = logging.root.manager.disable
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # The exporter's advice is for its own developers.
            logging.disable(logging.WARNING)
            # Whether the graph holds for other inputs is checked afterwards, on two batch sizes.
            program: Any = torch.onnx.export(
                _Traced(model, gaps, ratio).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[free, (free,) * (len(inputs) - 1)] if gaps else [free],
                opset_version=_OPSET,
                dynamo=True,
                optimize=True,
                verbose=False,
            )
    finally:
        logging.disable(logged)
        for gap in gaps:
            del gap.backbone.forward
    return _tidied(program.model_proto)


def _drop_notes(graph: Any) -> None:
    entries = *graph.input, *graph.output, *graph.value_info
    for part in (graph, *graph.node, *graph.initializer, *entries):
        del part.metadata_props[:]
    for attribute in (own for node in graph.node for own in node.attribute):
        if attribute.HasField("g"):  # The body of a loop or a branch.
            _drop_notes(attribute.g)


def _tidied(model: Any) -> Any:
    """Drop the exporter's notes, which hold local paths and which older runtimes refuse."""
    graph, model.ir_version = model.graph, _IR_VERSION
    for node in graph.node:
        if any(own.key == "namespace" and "kappa_head" in own.value for own in node.metadata_props):
            node.name = f"kappa_head/{node.name}"
    del graph.value_info[:]
    _drop_notes(graph)
    for entry in (*graph.input, *graph.output):
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def _filled(traced: Any, gaps: Sequence[_Gap]) -> Any:
    """Put each ONNX backbone's own graph into its gap, at the highest opset among them."""
    onnx, ir = library("onnx"), library("onnxscript").ir
    parts = [traced]
    for gap in gaps:
        parts.append(inner := onnx.compose.add_prefix(gap.network.model, gap.prefix))
        del inner.graph.output[len(gap.network.outputs) :]  # A converter refuses untyped taps.
    version = max(o.version for p in parts for o in p.opset_import if o.domain in ("", "ai.onnx"))
    converted = [library("onnx.version_converter").convert_version(p, version) for p in parts]
    graph = onnx.helper.make_graph(
        [node for part in converted for node in part.graph.node],
        "recognizer",
        traced.graph.input[:1],
        traced.graph.output[: -len(gaps)],
        [tensor for part in converted for tensor in part.graph.initializer],
    )
    if batch := max(gap.network.batch or 0 for gap in gaps):
        for entry in (*graph.input, *graph.output):
            entry.type.tensor_type.shape.dim[0].dim_value = batch
    whole = onnx.helper.make_model(
        graph,
        opset_imports={o.domain: o for part in converted for o in part.opset_import}.values(),
        functions={(f.domain, f.name): f for part in parts for f in part.functions}.values(),
        ir_version=max(part.ir_version for part in converted),
    )
    ordered = ir.from_proto(whole)
    ordered.graph.sort()
    return ir.to_proto(ordered)


def _join_windows(windows: Tensor, height: int, width: int, size: int) -> Tensor:
    """For mmpretrain's Swin, whose own turns the batch size into a constant."""
    channels = windows.shape[-1]
    grid = windows.reshape(-1, height // size, width // size, size, size, channels)
    return grid.transpose(2, 3).reshape(-1, height, width, channels)


def as_onnx(model: Recognizer, ratio: Ratio | None = None) -> Any:
    """Return a graph from ``data`` to ``mu``, which a ``ratio`` corrects, and any ``kappa``."""
    if torch.__version__ < "2.7":  # Its exporter fails on BatchNorm with today's onnxscript.
        raise InputError(
            f"Exporting needs torch 2.7 or later, not {torch.__version__}. Upgrade it."
        )
    library("onnxscript")
    gaps: list[_Gap] = []
    for part in model.modules():
        if type(part).__name__ == "ShiftWindowMSA":
            part.window_reverse = _join_windows  # type: ignore[assignment]
        if isinstance(getattr(part, "backbone", None), OnnxBackbone):
            gaps.append(_Gap(part, f"backbone{len(gaps)}/"))
    traced = _trace(model, gaps, ratio)
    traced.graph.output[0].type.tensor_type.shape.dim[1].dim_value = model.dim
    return _filled(traced, gaps) if gaps else traced
