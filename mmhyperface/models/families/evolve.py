"""face.evoLVe's IR and IR-SE backbones (Wang and others, 2021), and the head saved beside one."""

import re
import shlex

from mmhyperface.errors import InputError
from mmhyperface.models.families import Family, Weights, _networks as networks, insightface_pytorch
from mmhyperface.models.families._classifiers import table_beside

# face.evoLVe enlarges a crop to 128 pixels and keeps the middle 112: 98 pixels of the original.
_MIDDLE = 98


def _recognizes(weights: Weights) -> bool:
    return insightface_pytorch.has_keys(weights) and not insightface_pytorch.recognizes(weights)


def _translate(weights: Weights) -> networks.Translation:
    step = re.search(r"_Epoch_\d+_Batch_\d+_", weights.path.name)  # As its trainer names files.
    if not step and "crop" not in weights.preprocess:
        command = f"mmhyperface convert {shlex.quote(str(weights.source))} --out converted.pth"
        raise InputError(
            f"{weights.source} may be face.evoLVe's or InsightFace_Pytorch's. Their files are "
            "alike, but they crop a face differently. Say which it is, and use converted.pth:\n"
            f"  face.evoLVe:         {command} --crop {_MIDDLE} {_MIDDLE}\n"
            f"  InsightFace_Pytorch: {command} --crop 112 112"
        )
    found = networks.numbered(weights, weights.state, crop=_MIDDLE, std=128.0)
    found[0]["neck"]["learn_scale"] = True
    centers = table_beside(weights, f"Head_*{step[0]}*.pth", "weight") if step else None
    return networks.with_centers(weights, found, centers)


FAMILY = Family("face.evoLVe", _recognizes, _translate)
