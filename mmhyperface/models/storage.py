"""Between a ``FaceRecognizer`` and its checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import mmhyperface
from mmhyperface.errors import InputError
from mmhyperface.formats.checkpoints import FORMAT_VERSION, RECORD, read_checkpoint
from mmhyperface.models.part_configs import check_stored, storable
from mmhyperface.models.recognizer import FaceRecognizer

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


def part_of(state: State, *parts: str) -> dict[str, Tensor]:
    """Select the weights of some of a recogniser's parts."""
    return {key: value for key, value in state.items() if key.partition(".")[0] in parts}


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


def build_recognizer(checkpoint: Mapping[str, Any], source: str | Path) -> FaceRecognizer:
    """Rebuild a checkpoint's model for inference, which needs no classifier."""
    record = checkpoint[RECORD]
    cfg = {key: part for key, part in record["model"].items() if key != "head"}
    check_stored(cfg, source)
    # Building draws initial weights, which must not shift the caller's random stream.
    with torch.random.fork_rng(devices=[]):
        model = FaceRecognizer(**cfg)
    state = part_of(checkpoint["state_dict"], "backbone", "neck", "kappa_head")
    check_fit(state, model.state_dict(), source)
    model.load_state_dict(state)
    model.is_init = True
    model.inherited_space, model.tempering = record["space_id"], dict(record["tempering"])
    return model.train(False)


def load_recognizer(path: str | Path) -> FaceRecognizer:
    """Load a checkpoint as a model on the CPU, in eval mode. No config is needed."""
    return build_recognizer(read_checkpoint(path), path)
