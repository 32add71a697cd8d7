"""The same graph in the operations that onnxruntime runs fastest on a CPU.

On x86, onnxruntime keeps a network's maps in blocks of channels, and leaves that layout at each
operation that has no kernel for it. Other runtimes are slower with these forms, so files never
hold them. New weights are computed in the graph, which onnxruntime does once, as it opens it.
"""

import math
import platform
from collections import Counter
from typing import Any

import numpy as np

from mmhyperface.onnx.graphs import inputs_of, library, reads

_BLOCK = 16
"""The channels in a block: 16 with AVX-512, and otherwise 8."""
Shapes = dict[str, tuple[int, ...]]


class _Nodes(list):
    """New nodes for the place of one, whose outputs are named after that one's."""

    def __init__(self, replaced: Any) -> None:
        self.onnx, self.output = library("onnx"), replaced.output[0]

    def add(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        tensor = self.onnx.numpy_helper.from_array
        names = [x if isinstance(x, str) else self.add("Constant", value=tensor(x)) for x in inputs]
        name = f"{self.output}/for_cpu/{len(self)}"
        self.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return name


def _float_shapes(model: Any) -> Shapes:
    """Infer the shapes of the float32 tensors, with 0 for a side that is not known."""
    onnx, graph = library("onnx"), model.graph
    typed = onnx.helper.make_tensor_value_info
    inputs = [*graph.input, *(typed(t.name, t.data_type, t.dims) for t in graph.initializer)]
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= 8]
    outline = onnx.helper.make_graph(graph.node, "without its weights", inputs, [], small)
    outline = onnx.helper.make_model(outline, opset_imports=model.opset_import)
    entries = [*inputs, *onnx.shape_inference.infer_shapes(outline).graph.value_info]
    return {
        entry.name: tuple(side.dim_value for side in kind.shape.dim)
        for entry in entries
        if (kind := entry.type.tensor_type).elem_type == onnx.TensorProto.FLOAT
        and kind.HasField("shape")
    }


def _prelu_by_convolutions(node: Any, shapes: Shapes) -> list[Any]:
    """Write it as ``x + (1 − slope) · Relu(−x)``, in two depthwise 1×1 convolutions.

    PRelu itself is a scalar loop outside the blocked layout, and over half of a MobileFaceNet's
    time. The Relu and the sum are each fused into the convolution before them.
    """
    (x, slope), new = node.input, _Nodes(node)
    if len(shapes.get(x, ())) != 4 or slope not in shapes:
        return [node]
    channels, slopes = shapes[x][1], (1, 1, 1, 1, *shapes[slope])[-4:]
    # Depthwise convolutions are blocked only if their channels are a multiple of 4.
    if not channels or channels % 4 or slopes not in ((1, channels, 1, 1), (1, 1, 1, 1)):
        return [node]
    ones = np.ones((channels, 1, 1, 1), np.float32)
    rest = new.add("Sub", ones, new.add("Reshape", slope, np.array([-1, 1, 1, 1], np.int64)))
    below = new.add("Relu", new.add("Conv", x, -ones, group=channels))
    new.add("Add", new.add("Conv", below, rest, group=channels), x)
    new[-1].output[0] = node.output[0]
    return new


def _with_whole_blocks(node: Any, shapes: Shapes) -> list[Any]:
    """Join a convolution's small groups into blocks, with zeros for the weights between them."""
    group = next((own for own in node.attribute if own.name == "group"), None)
    if group is None or len(shape := shapes.get(node.input[1], ())) != 4:
        return [node]
    channels, width = shape[:2]
    if width not in (2, 4) or channels != width * group.i or channels % _BLOCK:
        return [node]
    own_group = np.arange(channels)[:, None] % _BLOCK // width == np.arange(_BLOCK) // width
    new = _Nodes(node)
    tiled = new.add("Tile", node.input[1], np.array([1, _BLOCK // width, 1, 1], np.int64))
    node.input[1] = new.add("Mul", tiled, own_group[..., None, None].astype(np.float32))
    group.i = channels // _BLOCK
    return [*new, node]


def _reorder_gelus(graph: Any) -> None:
    """Turn torch's ``x · (0.5 · (erf + 1))`` into ``(x · (erf + 1)) · 0.5``, which is fused."""
    uses = Counter(name for node in graph.node for name in reads(node))
    uses.update(output.name for output in graph.output)
    reader = {name: node for node in graph.node for name in node.input if uses[name] == 1}
    for first in (node for node in graph.node if node.op_type == "Div"):
        chain = [first]
        for kind in ("Erf", "Add", "Mul", "Mul"):
            if (node := reader.get(chain[-1].output[0])) is None or node.op_type != kind:
                break
            chain.append(node)
        else:
            x, (plus_one, inner, outer) = first.input[0], chain[2:]
            if x in outer.input and (half := set(inner.input) - set(plus_one.output)):
                inner.input[:] = x, plus_one.output[0]
                outer.input[:] = inner.output[0], *half


def for_cpu(model: Any) -> Any:
    """Rewrite a graph in place. Its outputs stay the same, but for rounding."""
    graph, rules = model.graph, dict(PRelu=_prelu_by_convolutions, Conv=_with_whole_blocks)
    # Weights that are also listed as inputs could be replaced in a run, so nothing is fused.
    inputs, model.ir_version = inputs_of(graph), max(model.ir_version, 4)
    graph.ClearField("input")
    graph.input.extend(inputs)
    _reorder_gelus(graph)
    if platform.machine().lower() in ("x86_64", "amd64"):
        shapes, nodes = _float_shapes(model), list(graph.node)
        graph.ClearField("node")
        for node in nodes:
            rule = None if node.domain else rules.get(node.op_type)
            graph.node.extend(rule(node, shapes) if rule else [node])
    return model
