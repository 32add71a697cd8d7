"""CurricularFace's IR and IR-SE backbones (Huang and others, 2020), and the head beside one."""

import re

from mmhyperface.models.families import Family, Weights, _networks as networks
from mmhyperface.models.families._classifiers import table_beside


def _recognizes(weights: Weights) -> bool:
    """The network is face.evoLVe's, but its last BatchNorm has no weights."""
    return networks.is_lean(weights.state) and "output_layer.4.weight" not in weights.state


def _translate(weights: Weights) -> networks.Translation:
    found = networks.numbered(weights, weights.state)
    epoch = re.search(r"_Epoch_\d+_Time_", weights.path.name)
    centers = table_beside(weights, f"Head_*{epoch[0]}*.pth", "HEAD", "kernel") if epoch else None
    return networks.with_centers(weights, found, centers, by_column=True)


FAMILY = Family("CurricularFace", _recognizes, _translate)
