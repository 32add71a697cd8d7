"""Between a ``FaceRecognizer`` and its checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import mmhyperface
from mmhyperface.errors import InputError
from mmhyperface.io.calibration import checked
from mmhyperface.io.checkpoints import FORMAT_VERSION, RECORD, part_of, write_checkpoint
from mmhyperface.models.heads import MarginHead
from mmhyperface.models.part_configs import check_stored, storable
from mmhyperface.models.recognizer import MU_PARTS, FaceRecognizer

State = Mapping[str, Tensor]


def describe(model: FaceRecognizer) -> dict[str, Any]:
    """Return the record from which a checkpoint rebuilds ``model``."""
    return dict(
        format_version=FORMAT_VERSION,
        written_by=mmhyperface.__version__,
        model=storable(dict(model.parts, preprocess=model.preprocess.settings)),
        space_id=model.space_id,
        tempering=dict(model.tempering),
    )


def check_fit(given: State, wanted: State, source: str | Path) -> None:
    """Stop unless the weights fit exactly. MMEngine would warn, and train on without them."""
    faults = [f"{key} is missing" for key in wanted if key not in given]
    faults += [f"{key} has no place" for key in given if key not in wanted]
    faults += [
        f"{key} is {tuple(given[key].shape)} where the model has {tuple(value.shape)}"
        for key, value in wanted.items()
        if key in given and given[key].shape != value.shape
    ]
    if faults:
        more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(
            f"{source} does not fit the model: {'; '.join(faults[:3])}{more}. Use the model "
            "settings and the people that it was trained with."
        )


def make_room_for_rotation(model: FaceRecognizer, state: State) -> None:
    """A rotation comes from aligning a finished model, so no config asks for one."""
    if "rotation" in state:
        model.rotation = torch.eye(model.dim, device=model.preprocess.mean.device)


def build_recognizer(
    checkpoint: Mapping[str, Any], source: str | Path, classifier: bool = False
) -> FaceRecognizer:
    """Rebuild a checkpoint's model for inference."""
    record, stored = checkpoint[RECORD], checkpoint["state_dict"]
    cfg = {key: part for key, part in record["model"].items() if key != "head"}
    check_stored(cfg, source)
    # Building draws initial weights, which must not shift the caller's random stream.
    with torch.random.fork_rng(devices=[]):
        model = FaceRecognizer(**cfg)
    make_room_for_rotation(model, stored)
    state = part_of(stored, *MU_PARTS, "kappa_head")
    check_fit(state, model.state_dict(), source)
    model.load_state_dict(state)
    if classifier and "head.weight" in stored:
        attach_classifier(model, stored["head.weight"])
    model.is_init = True
    model.inherited_space, model.tempering = record["space_id"], dict(record["tempering"])
    if record.get("calibration") is not None:
        model.calibration = checked(record["calibration"], source)
    return model.train(False)


def attach_classifier(model: FaceRecognizer, centers: Tensor) -> None:
    """Give a model a frozen classifier, without copying it."""
    model.parts["head"] = dict(type="MarginHead", num_classes=len(centers))
    with torch.device("meta"):
        model.head = MarginHead(len(centers), model.dim, frozen=True)
    model.head.weight = nn.Parameter(centers, requires_grad=False)


def save_recognizer(path: str | Path, model: FaceRecognizer, calibrated: bool = False) -> None:
    """Write a finished model, with no training state; and its calibration, if that still holds."""
    record = describe(model)
    if calibrated and model.calibration is not None:
        record["calibration"] = model.calibration
    state = {key: value.cpu() for key, value in model.state_dict().items()}
    write_checkpoint(path, {"state_dict": state, RECORD: record, "meta": {}})
