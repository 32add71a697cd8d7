"""ElasticFace's files (Boutros and others, 2022): ``<step>backbone.pth``, ``<step>header.pth``."""

import re

from mmhyperface.models.families import Family, Weights, _networks as networks
from mmhyperface.models.families._classifiers import table_beside

_NAME = re.compile(r"(\d+)backbone\.pth")


def _recognizes(weights: Weights) -> bool:
    """The keys are arcface_torch's, so go by the file's name or by squeeze-excitation layers."""
    state = weights.state
    marked = _NAME.fullmatch(weights.path.name) or "layer1.0.se_block.fc1.weight" in state
    return bool(marked) and state.keys() >= networks.IRESNET and "qs.weight" not in state


def translate(weights: Weights) -> networks.Translation:
    state = networks.under(weights.state, r"(?!qs\.)")  # CR-FIQA adds that layer.
    step = _NAME.fullmatch(weights.path.name)
    centers = table_beside(weights, f"{step[1]}header.pth", "kernel") if step else None
    return networks.with_centers(weights, networks.iresnet(weights, state), centers, by_column=True)


FAMILY = Family("ElasticFace", _recognizes, translate)
