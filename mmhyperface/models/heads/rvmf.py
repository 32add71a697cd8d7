"""The head that predicts κ from the last feature map."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mmhyperface.errors import InputError
from mmhyperface.models.base import at_least_float32
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS

MIN_KAPPA, MAX_KAPPA = 1e-3, 1e6


def _conv_body(in_channels: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before in (in_channels, width, width):
        layers += [nn.Conv2d(before, width, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(width)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    for _ in range(2):
        layers += [nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers)


def _fc_body(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(*layers)


class _NormTerm(nn.Module):
    """A correction of log κ by the embedding's norm, whose weight may depend on the face."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.standardize = nn.BatchNorm1d(1, affine=False)
        self.mix, self.out = nn.Linear(width + 1, width), nn.Linear(width, 1, bias=False)
        nn.init.normal_(self.out.weight, std=0.05 / math.sqrt(width))

    def forward(self, hidden: Tensor, norm: Tensor) -> Tensor:
        level = self.standardize(norm.clamp(min=1e-12).log()[:, None])
        return self.out(self.mix(torch.cat([hidden, level], dim=1)).relu()).squeeze(-1)


@MODELS.register_module()
class RvMFHead(nn.Module):
    """Predict κ, between 1e-3 and 1e6; higher means more certain.

    Args:
        in_shape: The feature map's ``(channels, height, width)``; ``FaceRecognizer`` passes it.
        form: ``"conv"`` is BEA-KD's: three 3×3 convolutions, pooling and three linear layers.
            ``"fc"`` is HypersFace's: three linear layers on the flattened map.
        channels: The hidden width, by default 256. For ``"fc"``, that of the first layer, by
            default half the inputs (393 M weights on an iresnet); the second has half of it.
        use_norm: Also read the embedding's norm, which in a finished recogniser is a fair
            confidence already.
        loss: What trains κ against the class centres; ``KLDiracLoss`` by default.
    """

    def __init__(
        self,
        in_shape: Sequence[int],
        form: str = "conv",
        channels: int | None = None,
        use_norm: bool = False,
        loss: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if form not in ("conv", "fc") or (channels is not None and channels < 2):
            raise InputError(
                f"RvMFHead takes the form 'conv' or 'fc' and 2 channels or more, not {form!r} "
                f"and {channels}."
            )
        if form == "conv":
            width = channels or 256
            self.body = _conv_body(in_shape[0], width)
        else:
            first = channels or math.prod(in_shape) // 2
            width = first // 2
            self.body = _fc_body([math.prod(in_shape), first, width])
        self.log_kappa = nn.Linear(width, 1)
        # Nearly constant at first, so that the bias alone sets where κ starts.
        nn.init.normal_(self.log_kappa.weight, std=0.1 / math.sqrt(width))
        self.from_norm = _NormTerm(width) if use_norm else None
        self.loss = build_part(loss or dict(type="KLDiracLoss"))

    def start_at(self, kappa: float) -> None:
        """Make an untrained head predict about ``kappa`` for every face."""
        nn.init.constant_(self.log_kappa.bias, math.log(kappa))

    def forward(self, features: Tensor, norm: Tensor) -> Tensor:
        """Map features ``(b, c, h, w)`` and the embeddings' norms ``(b,)`` to κ, ``(b,)``."""
        if self.training and len(features) == 1:  # An epoch's last batch; BatchNorm needs two.
            kappa = self.eval()(features, norm)
            self.train()
            return kappa
        hidden = self.body(features)
        # In bfloat16, log κ would move in steps of 3% of κ; in float16, κ would overflow.
        with torch.autocast(features.device.type, enabled=False):
            hidden = at_least_float32(hidden)
            log_kappa = self.log_kappa(hidden).squeeze(-1)
            if self.from_norm is not None:
                log_kappa = log_kappa + self.from_norm(hidden, norm)
            bounded = log_kappa.clamp(math.log(MIN_KAPPA), math.log(MAX_KAPPA))
            if self.training:  # A κ that has hit a bound can come back.
                bounded = bounded.detach() + (log_kappa - log_kappa.detach())
            return bounded.exp()
