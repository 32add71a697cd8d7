"""The scorer that a model decides by, with what its calibration adds."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmhyperface.io.calibration import VIEWS, check_model, read_calibration
from mmhyperface.models.base import FaceModel
from mmhyperface.scoring.scorer import Decision, Scorer
from mmhyperface.scoring.scorers import stored_scorer


def calibration_of(model: FaceModel, file: str | Path | None = None) -> dict[str, Any] | None:
    """Return the calibration in a ``file``, or else the model's own, if it is of this model."""
    calibration = read_calibration(file) if file else model.calibration
    if calibration is not None:
        source = file or f"The calibration in {getattr(model, 'source', 'the model')}"
        check_model(calibration, model.identity(), source, "Calibrate this model.")
    return calibration


def decision_of(calibration: Mapping[str, Any], flip: bool) -> Decision:
    """There is one for faces that are averaged with their mirror, and one for those without."""
    return Decision(*(calibration[VIEWS[flip]][field] for field in Decision._fields))


def deciding_scorer(model: FaceModel, calibration: Mapping[str, Any] | None, flip: bool) -> Scorer:
    if calibration is None:
        return model.scorer
    return replace(stored_scorer(calibration), decision=decision_of(calibration, flip))
