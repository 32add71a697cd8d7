"""Other projects' weights as our checkpoints."""

from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.backbones.onnx import read_onnx
from mmhyperface.models.families import arcface_torch
from mmhyperface.models.recognizer import FaceRecognizer
from mmhyperface.models.storage import check_fit

_NECK_PARTS = ("bn2", "fc", "features", "conv_sep")


def _geometry(sides: Any, source: Path, options: dict[str, Any]) -> dict[str, Any]:
    """A narrow network takes the crop's middle columns; any other takes all of it, resized."""
    if sides is None and not {"crop", "size"} & set(options):
        raise InputError(f"The input size of {source} cannot be read from it. Pass --size H W.")
    narrow = sides and sides[0] == CROP_SIZE > sides[1]
    return {**(dict(crop=sides, size=sides) if narrow else dict(size=sides)), **options}


def convert_weights(path: Path, **preprocess: Any) -> FaceRecognizer:
    """Load an arcface_torch backbone or an ``.onnx``; ``preprocess`` overrides what is read."""
    if path.suffix.lower() == ".onnx":
        parts, state, sides = read_onnx(path)
    else:
        theirs = arcface_torch.read_backbone(path)
        parts, sides = arcface_torch.describe_backbone(theirs, path)
        state = {
            f"{'neck' if key.partition('.')[0] in _NECK_PARTS else 'backbone'}.{key}": value
            for key, value in theirs.items()
        }
    parts["preprocess"] = _geometry(sides, path, {**parts.get("preprocess", {}), **preprocess})
    model = FaceRecognizer(**parts)
    own = model.state_dict()
    counters = {key: own[key] for key in own if key.endswith("num_batches_tracked")}
    check_fit({**counters, **state}, own, path)
    model.load_state_dict({**counters, **state})
    model.is_init = True
    return model.train(False)
