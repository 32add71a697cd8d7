"""An exported graph with its weights in 8 bits."""

from typing import Any

import numpy as np

from mmhyperface.onnx.graphs import image_path, library

_FEW_WEIGHTS = 1024
"""Layers this small stay in float: they would save little, and their errors count most."""


def _channel_axes(graph: Any) -> dict[str, int]:
    """Name the weights on the way to μ, with the axis of their outputs. κ's stay in float."""
    axes = {}
    for node in image_path(graph, "mu"):
        if node.op_type in ("Conv", "MatMul", "Gemm") and "kappa_head" not in node.name:
            transposed = any(own.name == "transB" and own.i for own in node.attribute)
            axes[node.input[1]] = 0 if node.op_type == "Conv" or transposed else -1
    return axes


def _rounded(rows: np.ndarray) -> np.ndarray:
    """Round so that each row keeps its sum, by sending its closest calls the other way.

    A layer's inputs have much in common, and errors that add up to nothing do not pass that on.
    """
    nearest = rows.round()
    short = (rows - nearest).sum(axis=1, keepdims=True).round()
    closeness = np.argsort(np.argsort((nearest - rows) * np.sign(short)))
    return nearest + np.sign(short) * (closeness < np.abs(short))


def _as_bytes(weight: np.ndarray, axis: int) -> list[np.ndarray]:
    """Return ``levels``, ``zero`` and ``scale``. The weights are ``(levels − zero) · scale``."""
    turned = np.moveaxis(weight, axis, 0)
    rows = turned.reshape(len(turned), -1)
    low, high = (end(rows, axis=1, keepdims=True, initial=0) for end in (np.min, np.max))
    scale = ((high - low) / 254).clip(min=1e-30)  # The last level is for rounding zero up.
    zero = np.ceil(-low / scale)
    levels = (_rounded(rows / scale) + zero).clip(0, 255).astype(np.uint8).reshape(turned.shape)
    column = (-1, *[1] * (weight.ndim - 1))
    parts = levels, zero.astype(np.uint8).reshape(column), scale.reshape(column)
    return [np.moveaxis(part, 0, axis) for part in parts]


def quantise(graph: Any) -> None:
    """Store the weights as bytes, with a scale and a zero for each output channel.

    ``Cast``, ``Sub`` and ``Mul`` bring them back to float. A runtime does those once, when it
    opens the graph; it would do a ``DequantizeLinear`` in every run, at a third of the speed.
    """
    onnx, axes = library("onnx"), _channel_axes(graph)
    make_node, arrays = onnx.helper.make_node, onnx.numpy_helper
    for number, tensor in enumerate(list(graph.initializer)):
        if (name := tensor.name) not in axes or tensor.data_type != tensor.FLOAT:
            continue
        if (weight := arrays.to_array(tensor)).size <= _FEW_WEIGHTS:
            continue
        levels, zero, scale, *steps = (f"int8/{number}/{part}" for part in range(6))
        stored = [*map(arrays.from_array, _as_bytes(weight, axes[name]), (levels, zero, scale))]
        tensor.CopyFrom(stored[0])
        graph.initializer.extend(stored[1:])
        graph.node.insert(0, make_node("Mul", [steps[2], scale], [name]))
        graph.node.insert(0, make_node("Sub", steps[:2], steps[2:]))
        for own, step in zip((levels, zero), steps, strict=False):
            graph.node.insert(0, make_node("Cast", [own], [step], to=tensor.FLOAT))
