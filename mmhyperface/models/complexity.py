"""A model's size and work."""

from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.models.base import FaceModel, evaluating


def complexity(model: FaceModel) -> dict[str, Any]:
    """Count weights, megabytes and the MACs for one face, without a mirror.

    As in the BEA-KD paper, BatchNorm costs 2 an element and PReLU 1. An ONNX graph is opaque, so
    only its megabytes are known.
    """
    weights = sum(parameter.numel() for parameter in model.parameters())
    rotations = (value for name, value in model.named_buffers() if name.endswith("rotation"))
    weights += sum(rotation.numel() for rotation in rotations)
    graphs = [own.graph.numel() for own in model.modules() if isinstance(own, OnnxBackbone)]
    megabytes = (4 * weights + sum(graphs)) / 2**20
    if graphs:
        return dict(weights=None, megabytes=megabytes, macs=None)
    elements: list[int] = []

    def count(module: nn.Module, _: Any, output: torch.Tensor) -> None:
        elements.append(output.numel() * (1 if isinstance(module, nn.PReLU) else 2))

    counted = (module for module in model.modules() if isinstance(module, _BatchNorm | nn.PReLU))
    hooks = [module.register_forward_hook(count) for module in counted]
    # The counter does not know the CPU's fused attention.
    with evaluating(model), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flops:
        model.embed_once(torch.zeros(1, 3, CROP_SIZE, CROP_SIZE, device=model.device))
    for hook in hooks:
        hook.remove()
    macs = flops.get_total_flops() // 2 + sum(elements)
    return dict(weights=weights, megabytes=megabytes, macs=macs)
