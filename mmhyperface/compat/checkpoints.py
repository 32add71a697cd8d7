"""MMEngine's own checkpoints, which torch has refused to open since 2.6."""

import pickle
from typing import Any

from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import load_from_local

from mmhyperface.io.checkpoints import read_tensors


def revive(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Ready a checkpoint of plain data for ``Runner.resume``: rebuild its log, drop its config."""
    checkpoint.get("meta", {}).pop("config", None)  # It would be run as Python.
    scalars = checkpoint.get("message_hub", {}).get("log_scalars", {})
    for key, history in scalars.items():
        if isinstance(history, list):
            scalars[key] = HistoryBuffer(*(column.tolist() for column in history))
    return checkpoint


def load_from_disk(filename: str, map_location: Any) -> Any:
    try:
        return load_from_local(filename, map_location)
    except pickle.UnpicklingError:  # It holds the log's history.
        return revive(read_tensors(filename, mapped=False))
