"""face.evoLVe's IR and IR-SE backbones (Wang and others, 2021), and the head saved beside one."""

import re

from mmhyperface.models.families import Family, Weights, _networks as networks
from mmhyperface.models.families._classifiers import table_beside

# face.evoLVe enlarges a crop to 128 pixels and keeps the middle 112: 98 pixels of the original.
_MIDDLE = 98


def _recognizes(weights: Weights) -> bool:
    state = weights.state
    return state.keys() >= networks.NUMBERED and networks.numbered_form(state) == "lean"


def _translate(weights: Weights) -> networks.Translation:
    found = networks.numbered(weights, weights.state, crop=_MIDDLE, std=128.0)
    found[0]["neck"]["learn_scale"] = True
    step = re.search(r"_Epoch_\d+_Batch_\d+_", weights.path.name)
    centers = table_beside(weights, f"Head_*{step[0]}*.pth", "weight") if step else None
    return networks.with_centers(weights, found, centers)


FAMILY = Family("face.evoLVe", _recognizes, _translate)
