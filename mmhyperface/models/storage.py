"""Between a recogniser and its file, whether that is ours or another project's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mmhyperface.errors import InputError
from mmhyperface.io.calibration import checked
from mmhyperface.io.checkpoints import RECORD, find_record, not_ours, write_checkpoint
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.face_recognizer import FaceRecognizer
from mmhyperface.models.families import Family, Weights, all_families
from mmhyperface.models.recognizer import Recognizer, State
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.parts.stored import check_stored
from mmhyperface.structures.identity import Record

_KINDS = dict(StockRecognizer=StockRecognizer, FaceEnsemble=FaceEnsemble)


def describe(model: Recognizer) -> Record:
    """Return the record from which a checkpoint rebuilds ``model``, with its space by name."""
    return {**model.record(), "space_id": model.space_id}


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
    """Build a model for inference from a file's config, and give it that file's weights."""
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
    model.take_fit(record)


def find_family(weights: Weights) -> Family:
    if find_record(weights.content, weights.path):
        raise InputError(f"{weights.path} is an mmhyperface checkpoint already. Use it as it is.")
    for family in (families := all_families()):
        if family.recognizes(weights):
            return family
    vit = any("patch_embed" in key for key in weights.state)
    kind = "a vision transformer" if vit else f"a network with the keys {list(weights.state)[:3]}"
    raise InputError(
        f"{weights.path} holds {kind if weights.state else 'no backbone'}, of no family that is "
        f"known: {', '.join(family.title for family in families)}. Export it to ONNX and give "
        "that, or, if it is mmpretrain's, pass its --config."
    )


def convert_weights(weights: Weights) -> Recognizer:
    """Load the weights of any family that is known."""
    family = find_family(weights)
    try:
        parts, state = family.translate(weights)
    except KeyError as error:
        raise InputError(
            f"{weights.path} looks like {family.title}'s, but has no {error}. If its network was "
            "changed, export it to ONNX and give that."
        ) from None
    model = rebuild(parts, state, weights.path, weights.classifier)
    if weights.record:
        take_record(model, weights.record)
    return model


def load_recognizer(path: str | Path, classifier: bool = False) -> Recognizer:
    """Load a checkpoint, an ``.onnx`` or published weights, on the CPU and in eval mode.

    Args:
        path: The file, or ``hf://owner/repo/file``. No config is needed.
        classifier: Also load the classifier, if there is one. Inference does not use it.
    """
    weights = Weights(path, classifier=classifier)
    if not find_record(weights.content, path):
        if not any(own.recognizes(weights) for own in all_families() if not own.needs_convert):
            raise not_ours(path)
        return convert_weights(weights)
    record = weights.content[RECORD]
    model = rebuild(record["model"], weights.content["state_dict"], path, classifier)
    take_record(model, record)
    if record.get("calibration") is not None:
        model.calibration = checked(record["calibration"], path)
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
