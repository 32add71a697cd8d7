"""A calibration: inside its model's checkpoint, or as a JSON file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import RECORD, read_checkpoint
from mmhyperface.io.text import read_json

FORMAT_VERSION = 2
VIEWS = {True: "with_mirror", False: "without_mirror"}


def check_space(space_id: str, model: Mapping[str, Any], source: Any, remedy: str) -> None:
    if space_id != model["space_id"]:
        raise InputError(
            f"{source} belongs to space {space_id} and the model to space "
            f"{model['space_id']}, whose vectors cannot be compared. {remedy}"
        )


def check_model(
    stored: Mapping[str, Any], model: Mapping[str, Any], source: Any, remedy: str
) -> None:
    """Stop unless what is stored comes from the model with this ``space_id`` and ``weights``."""
    check_space(stored["space_id"], model, source, remedy)
    if stored["weights"] != model["weights"]:
        raise InputError(
            f"{source} was made with other weights of the same space, whose κ and scores differ. "
            f"{remedy}"
        )


def checked(calibration: Any, source: Any) -> dict[str, Any]:
    """Return a calibration, if it is whole and this release can read it."""
    try:
        if calibration["format_version"] > FORMAT_VERSION:
            raise InputError(f"{source} has a newer calibration than this release reads. Upgrade.")
        numbers = [calibration["far"], *(calibration["tempering"][k] for k in ("scale", "power"))]
        for own in (calibration[view] for view in VIEWS.values()):
            numbers += [own["threshold"], own["slope"], own["intercept"], own["kappa_floor"] or 0]
        if "scorer" not in calibration:  # Version 1 has only its name.
            calibration["scorer"] = dict(type=calibration["similarity"])
        if all(map(math.isfinite, numbers)) and calibration["space_id"] and calibration["weights"]:
            return calibration
    except (KeyError, TypeError):
        pass
    raise InputError(f"{source} holds no whole calibration. Run 'mmhyperface calibrate'.")


def read_calibration(path: str | Path) -> dict[str, Any]:
    """Read a ``.json``, or a calibrated checkpoint."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".json":
        return checked(read_checkpoint(path)[RECORD].get("calibration"), path)
    return checked(read_json(path, "Run 'mmhyperface calibrate'."), path)
