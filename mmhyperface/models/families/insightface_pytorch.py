"""InsightFace_Pytorch's IR and IR-SE backbones (TreB1eN, 2018), and the head saved beside one."""

import re

import numpy as np

from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.families import Family, Weights, _networks as networks
from mmhyperface.models.families._classifiers import table_beside

_TRAINED = re.compile(r"model_.*(_accuracy:.*_step:\d+_)")
"""As its trainer names files."""


def has_keys(weights: Weights) -> bool:
    """face.evoLVe's files have the very same."""
    return networks.is_lean(weights.state) and "output_layer.4.weight" in weights.state


def recognizes(weights: Weights) -> bool:
    """Go by the file's name, or by the user's word that it takes the whole crop."""
    whole = np.all(np.equal(weights.preprocess.get("crop", 0), CROP_SIZE))
    return has_keys(weights) and bool(whole or _TRAINED.match(weights.path.name))


def _translate(weights: Weights) -> networks.Translation:
    found = networks.numbered(weights, weights.state, channel_order="bgr")
    found[0]["neck"]["learn_scale"] = True
    if "channel_order" not in weights.preprocess:
        weights.notes.append("It is fed BGR, as that project's code trains and tests it.")
    step = _TRAINED.match(weights.path.name)
    centers = table_beside(weights, f"head_*{step[1]}*.pth", "kernel") if step else None
    return networks.with_centers(weights, found, centers, by_column=True)


FAMILY = Family("InsightFace_Pytorch", recognizes, _translate)
