"""Between a recogniser and its checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mmhyperface.errors import InputError
from mmhyperface.io.calibration import checked
from mmhyperface.io.checkpoints import RECORD, write_checkpoint
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.face_recognizer import FaceRecognizer
from mmhyperface.models.recognizer import Recognizer, State
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.parts.stored import check_stored
from mmhyperface.scoring.scorer import Tempering
from mmhyperface.structures.identity import Record

_KINDS = dict(StockRecognizer=StockRecognizer, FaceEnsemble=FaceEnsemble)


def describe(model: Recognizer) -> Record:
    """Return the record from which a checkpoint rebuilds ``model``, with its space by name."""
    record = model.record()
    record["space_id"] = model.space_id
    return record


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


def rebuild(
    cfg: Mapping[str, Any], stored: State, source: str | Path, classifier: bool = False
) -> Recognizer:
    """Build a model for inference from a file's word, and give it that file's weights."""
    settings = {key: part for key, part in cfg.items() if key not in ("head", "type")}
    check_stored(settings, source)
    kind: Any = _KINDS.get(cfg.get("type", ""), FaceRecognizer)
    # Building draws initial weights, which must not shift the caller's random stream.
    with torch.random.fork_rng(devices=[]):
        model: Recognizer = kind(**settings)
    model.make_room(stored)
    given, own = model.split(stored), model.split(model.state_dict())
    counters = {k: v for k, v in own["mu"].items() if k.endswith("num_batches_tracked")}
    state = counters | given["mu"] | given["kappa_head"]
    check_fit(state, own["mu"] | own["kappa_head"], source)
    model.load_state_dict(state, strict=False)
    model.set_classifier(given["classifier"] if classifier else {})
    model.is_init, model.source = True, str(source)
    return model.train(False)


def take_record(model: Recognizer, record: Record) -> None:
    """Take over what a checkpoint says of its weights."""
    model.join_space(record["space_id"])
    model.set_tempering(Tempering(**record["tempering"]))


def build_recognizer(
    checkpoint: Mapping[str, Any], source: str | Path, classifier: bool = False
) -> Recognizer:
    """Rebuild a checkpoint's model for inference."""
    record = checkpoint[RECORD]
    model = rebuild(record["model"], checkpoint["state_dict"], source, classifier)
    take_record(model, record)
    if record.get("calibration") is not None:
        model.calibration = checked(record["calibration"], source)
    return model


def as_checkpoint(model: Recognizer, calibrated: bool = False) -> dict[str, Any]:
    """A finished model, with no training state; and its calibration, if that still holds."""
    record: dict[str, Any] = dict(describe(model))
    if calibrated and model.calibration is not None:
        record["calibration"] = model.calibration
    state = {key: value.cpu() for key, value in model.state_dict().items()}
    return {"state_dict": state, RECORD: record, "meta": {}}


def save_recognizer(path: str | Path, model: Recognizer, calibrated: bool = False) -> None:
    write_checkpoint(path, as_checkpoint(model, calibrated))
