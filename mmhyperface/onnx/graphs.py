"""ONNX graphs as data: reading one whole, and finding places in it."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError, optional
from mmhyperface.io.hub import beside, cache_folder, local_file

EXPORT_VERSION = 2
"""Of the metadata that ``export`` writes."""
LARGEST_GRAPH = (1 << 31) - 1
"""What protobuf can hold."""
_WEIGHING = ("Conv", "MatMul", "Gemm", "Einsum", "DynamicQuantize")
_REARRANGING = {"Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Cast"}


def library(name: str) -> Any:
    # Naming onnxruntime where another library is missing would install it over onnxruntime-gpu.
    packages = "onnxruntime" if name == "onnxruntime" else "onnx onnxscript"
    return optional(name, "An ONNX model", packages)


def parse(graph: bytes, source: str | Path) -> Any:
    onnx = library("onnx")
    try:
        return onnx.load_from_string(graph)
    except library("google.protobuf.message").DecodeError:
        raise InputError(f"onnx cannot load {source}: it is cut short, or is no graph.") from None


def _metadata_bytes(entry: Any) -> bytes:
    return library("onnx").ModelProto(metadata_props=[entry]).SerializeToString()


def sealed(graph: bytes) -> bytes:
    """End a file in one more entry of metadata: the size and the CRC of all that is before it."""
    return graph + _metadata_bytes(dict(key="checksum", value=f"{len(graph)}:{zlib.crc32(graph)}"))


def _check_seal(model: Any, graph: bytes, path: Path) -> None:
    """Damage leaves the seal where it was. A tool that rewrites the graph moves it."""
    if not model.metadata_props or (seal := model.metadata_props[-1]).key != "checksum":
        return
    body = graph.removesuffix(_metadata_bytes(seal))
    size, _, crc = str(seal.value).partition(":")
    if size == str(len(body)) and crc != str(zlib.crc32(body)):
        raise InputError(
            f"{path} is damaged. Copy or export it again; or, if you changed its weights on "
            "purpose, remove 'checksum' from its metadata."
        )


def external_weights(graph: Any) -> Iterator[Any]:
    """Yield the tensors of a graph whose values are in other files."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes)]
    yield from (tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL)
    for attribute in attributes:
        if attribute.HasField("g"):
            yield from external_weights(attribute.g)


def read_graph(source: str | Path) -> bytes:
    """Return a file's graph, with any weights that it keeps in files beside it."""
    if not (path := local_file(source)).is_file():
        raise InputError(f"There is no model {path}. Correct the path.")
    model = parse(graph := path.read_bytes(), path)
    _check_seal(model, graph, path)
    if not (tensors := list(external_weights(model.graph))):
        return graph
    entries = [next(e for e in t.external_data if e.key == "location") for t in tensors]
    files = {name: beside(source, name) for name in {entry.value for entry in entries}}
    # A graph must not read other files of the machine. The hub links its own all over its cache.
    folders = [path.parent.resolve(), path.resolve().parent]
    folders += {cache_folder()}.intersection(path.resolve().parents)
    for name, file in files.items():
        if file is None or not any(map(file.resolve().is_relative_to, folders)):
            raise InputError(f"{path} keeps its weights in {name}. Copy that file into its folder.")
    if len(graph) + sum(file.stat().st_size for file in files.values() if file) > LARGEST_GRAPH:
        raise InputError(f"{path} has over 2 GB of weights, the limit. Convert its PyTorch file.")
    load = library("onnx.external_data_helper").load_external_data_for_tensor
    for tensor, entry in zip(tensors, entries, strict=True):
        file = Path(files[entry.value] or "").resolve()
        entry.value = file.name
        try:
            load(tensor, str(file.parent))
        except Exception as error:  # onnx's errors share no base class.
            raise InputError(f"{file} does not hold the weights of {path}: {error}") from None
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
    return model.SerializeToString()


def inputs_of(graph: Any) -> list[Any]:
    """Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [entry for entry in graph.input if entry.name not in weights]


def reads(node: Any) -> set[str]:
    """A node's inputs. The branches of an ``If`` or a ``Loop`` also use tensors around them."""
    inner = (own for attribute in node.attribute for own in attribute.g.node)
    return set(node.input).union(*map(reads, inner))


def image_path(graph: Any, output: str) -> list[Any]:
    """List the nodes through which the image's values, and not only its shape, reach an output."""
    reached, nodes, needed = {entry.name for entry in inputs_of(graph)}, [], {output}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and reached & reads(node):
            reached.update(node.output)
            nodes.append(node)
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(reads(node))
            kept.append(node)
    return kept[::-1]


def first_weighed(graph: Any, output: str) -> str | None:
    """Name the tensor that meets the network's first weights: the image, after any scaling."""
    made = {entry.name for entry in inputs_of(graph)}
    for node in image_path(graph, output):
        if any(kind in node.op_type for kind in _WEIGHING):
            return next(name for name in node.input if name in made)
        made.update(node.output)
    return None


def waists(graph: Any, output: str) -> list[str]:
    """Name the computed tensors that every way from the image to an output passes, in order."""
    nodes = image_path(graph, output)
    last_use = {name: number for number, node in enumerate(nodes) for name in reads(node)}
    found, reach = [], max(last_use.get(entry.name, 0) for entry in inputs_of(graph))
    for number, node in enumerate(nodes):
        used = [name for name in node.output if name and name in last_use]
        if reach <= number and len(used) == 1 and node.op_type not in _REARRANGING:
            found += used
        reach = max([reach, *(last_use[name] for name in used)])
    return found


def merge_outputs(graph: Any) -> None:
    """Replace an export's ``mu`` and ``kappa`` by one ``embedding``, their product."""
    make_node = library("onnx.helper").make_node
    graph.node.append(make_node("Flatten", ["kappa"], ["kappa/column"], "kappa/Flatten"))
    graph.node.append(make_node("Mul", ["mu", "kappa/column"], ["embedding"], "kappa/Mul"))
    del graph.output[1:]
    graph.output[0].name = "embedding"
