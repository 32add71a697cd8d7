"""An insightface ``.onnx`` recogniser, run by onnxruntime."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError, optional
from mmhyperface.registry import MODELS


def library(name: str) -> Any:
    return optional(name, "An ONNX model", "onnx onnxruntime")


def open_session(graph: bytes, source: str | Path) -> Any:
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3  # insightface's files declare an output batch of 1.
    available = runtime.get_available_providers()
    providers: list[Any] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in available and torch.cuda.is_available():
        providers.insert(0, ("CUDAExecutionProvider", dict(device_id=torch.cuda.current_device())))
    try:
        return runtime.InferenceSession(graph, options, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InputError(f"onnxruntime cannot load {source}: {error}") from None


@MODELS.register_module()
class OnnxBackbone(nn.Module):
    """A whole ONNX network, kept as bytes in the state dict. It cannot be trained.

    Args:
        graph_bytes: The size of the graph.
        out_channels: The size of its embedding.
    """

    graph: Tensor

    def __init__(self, graph_bytes: int, out_channels: int) -> None:
        super().__init__()
        self.out_shape = (out_channels, 1, 1)
        self.register_buffer("graph", torch.zeros(graph_bytes, dtype=torch.uint8))
        self._runtime: Any = None

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            raise InputError("An ONNX model cannot be trained. Distil it into a student instead.")
        if self._runtime is None:
            self._runtime = open_session(
                self.graph.cpu().numpy().tobytes(), "the stored ONNX graph"
            )
        entry = self._runtime.get_inputs()[0]
        parts = x.float().cpu().contiguous().split(1 if entry.shape[0] == 1 else len(x))
        outputs = [self._runtime.run(None, {entry.name: part.numpy()})[0] for part in parts]
        return torch.from_numpy(np.concatenate(outputs)).to(x.device)
