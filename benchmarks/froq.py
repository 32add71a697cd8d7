"""FROQ (Babnik and others, 2025): the mean length of the layers that best follow a pseudo-label."""

from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.onnx.graphs import image_path
from mmhyperface.onnx.networks import Network

_SQUARE, _NOISY_COPIES, _CANDIDATES = 14, 10, 10


class Lengths:
    """Gives the L2 norm of each module's output, or each node's in a graph, ``(b, layers)``."""

    def __init__(self, model: Any) -> None:
        self.model = model
        if isinstance(model.backbone, OnnxBackbone):
            plain = model.backbone.network(model.preprocess.size)
            self.names = [node.output[0] for node in image_path(plain.model.graph, plain.output)]
            graph = model.backbone.graph.numpy().tobytes()
            self.network = Network(graph, model.source, plain.size, self.names)

    def __call__(self, images: Tensor) -> Tensor:
        if isinstance(self.model.backbone, OnnxBackbone):
            outputs = self.network.run(self.model.preprocess(images).numpy(), self.names)
            own = [torch.from_numpy(x) for x in outputs if x.shape[:1] == (len(images),)]
            return torch.stack([x.reshape(len(x), -1).float().norm(dim=1) for x in own], dim=1)
        found: list[Tensor] = []
        hooks = [
            module.register_forward_hook(lambda _, __, x: found.append(x.flatten(1).norm(dim=1)))
            for module in (*self.model.backbone.modules(), *self.model.neck.modules())
        ]
        self.model.project(self.model.features_of(images))
        for hook in hooks:
            hook.remove()
        return torch.stack(found, dim=1)


def pseudo_label(model: Any, image: Tensor) -> float:
    """Average an image's cosines to its mirror, to noisy copies and to covered ones."""
    image, covered = image.float(), []
    noisy = 127.5 + 0.999 * (image - 127.5) + 0.1275 * torch.randn(_NOISY_COPIES, *image.shape)
    for top, left in np.ndindex(8, 8):
        covered.append(copy := image.clone())
        copy[:, top * _SQUARE : (top + 1) * _SQUARE, left * _SQUARE : (left + 1) * _SQUARE] = 0
    images = torch.stack([image, image.flip(-1), *noisy, *covered])
    mu = torch.cat([model(batch).mu for batch in images.split(10)])
    kinds = (mu[1:] @ mu[0]).split([1, _NOISY_COPIES, len(covered)])
    return float(sum(kind.mean() for kind in kinds)) / len(kinds)


def choose_layers(lengths: np.ndarray, labels: np.ndarray) -> list[int]:
    """Add the best single layers greedily, and keep the prefix that follows the labels best."""

    def follows(layers: list[int]) -> float:
        quality = lengths[:, layers].mean(axis=1)
        return spearmanr(quality, labels)[0] if np.ptp(quality) else -1

    left = sorted(range(lengths.shape[1]), key=lambda n: -follows([n]))[:_CANDIDATES]
    chosen: list[int] = []
    while left:
        chosen.append(left.pop(int(np.argmax([follows([*chosen, n]) for n in left]))))
    return max((chosen[: n + 1] for n in range(len(chosen))), key=follows)
