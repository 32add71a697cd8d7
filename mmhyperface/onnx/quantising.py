"""An exported graph with its weights in 8 bits."""

from typing import Any

import numpy as np

from mmhyperface.onnx.graphs import image_path, library


def _channel_axes(graph: Any) -> dict[str, int]:
    """Name the weights on the way to μ, with the axis of their outputs. κ's stay in float."""
    axes = {}
    for node in image_path(graph, "mu"):
        if node.op_type in ("Conv", "MatMul", "Gemm") and "kappa_head" not in node.name:
            transposed = any(own.name == "transB" and own.i for own in node.attribute)
            axes[node.input[1]] = 0 if node.op_type == "Conv" or transposed else -1
    return axes


def quantise(graph: Any) -> None:
    """Store the weights as bytes, with one scale for each output channel.

    ``Cast`` and ``Mul`` bring them back to float. A runtime does those once, when it opens the
    graph; it would do a ``DequantizeLinear`` in every run, at a third of the speed.
    """
    onnx, axes = library("onnx"), _channel_axes(graph)
    make_node, arrays = onnx.helper.make_node, onnx.numpy_helper
    for tensor in list(graph.initializer):
        if (name := tensor.name) not in axes or tensor.data_type != tensor.FLOAT:
            continue
        weight = arrays.to_array(tensor)
        others = tuple(np.delete(range(weight.ndim), axes[name]))
        scale = (np.abs(weight).max(axis=others, keepdims=True) / 127).clip(min=1e-30)
        tensor.CopyFrom(arrays.from_array((weight / scale).round().astype(np.int8), f"{name}/8"))
        graph.initializer.append(arrays.from_array(scale, f"{name}/scale"))
        graph.node.insert(0, make_node("Mul", [f"{name}/32", f"{name}/scale"], [name]))
        graph.node.insert(0, make_node("Cast", [f"{name}/8"], [f"{name}/32"], to=tensor.FLOAT))
