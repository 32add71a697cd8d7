"""An ``.onnx`` recogniser, run by onnxruntime."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.onnx.networks import Network
from mmhyperface.registry import MODELS


def channels_first(features: Tensor) -> Tensor:
    """Make ``(b, c, h, w)`` of a tapped tensor. A last map has more channels than rows."""
    if features.ndim == 3:
        return features.transpose(1, 2)[:, :, None]
    first, second, third = (int(side) for side in features.shape[1:])
    return features.permute(0, 3, 1, 2) if third > max(first, second) else features


@MODELS.register_module()
class OnnxBackbone(nn.Module):
    """A whole ONNX network, kept as bytes in the state dict. It cannot be trained.

    Args:
        graph_bytes: The size of the graph.
        out_channels: The size of its embedding.
        tap: The name of its last feature map, which κ then reads in place of the embedding.
        tap_shape: That map's ``(channels, height, width)``.
    """

    graph: Tensor

    def __init__(
        self,
        graph_bytes: int,
        out_channels: int,
        tap: str | None = None,
        tap_shape: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.out_shape = (out_channels, 1, 1)
        self.taps, self.tap_shape = [tap] if tap else [], tuple(tap_shape)
        self.register_buffer("graph", torch.zeros(graph_bytes, dtype=torch.uint8))
        self._network: Network | None = None

    def network(self, size: Sequence[int]) -> Network:
        """Return the graph, opened on the device that this module is on."""
        if self._network is None or self._network.device != self.graph.device:
            graph = self.graph.cpu().numpy().tobytes()
            self._network = Network(
                graph, "the stored ONNX graph", size, self.taps, self.graph.device
            )
        return self._network

    def tidy(self, *outputs: Tensor) -> Any:
        """Turn the graph's tensors into the embedding or, with a tap, the map and the embedding."""
        embedding = outputs[-1].float().flatten(1)
        return (channels_first(outputs[0].float()), embedding) if self.taps else embedding

    def forward(self, x: Tensor) -> Any:
        if self.training:
            raise InputError("An ONNX model cannot be trained. Distil it into a student instead.")
        network = self.network(x.shape[2:])
        outputs = network(x.float().cpu().numpy(), [*self.taps, network.output])
        return self.tidy(*(torch.from_numpy(output).to(x.device) for output in outputs))
