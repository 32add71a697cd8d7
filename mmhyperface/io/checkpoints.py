"""Checkpoints: MMEngine's layout, in plain data, with a record that rebuilds the model.

Every checkpoint opens with ``torch.load(path, weights_only=True)`` and no allow-list.
"""

import hashlib
import json
import pickle
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmhyperface.errors import InputError
from mmhyperface.io.files import atomic_path

FORMAT_VERSION = 1
RECORD = "mmhyperface"
_RECORD_FIELDS = {"format_version": int, "model": dict, "space_id": str, "tempering": dict}


def read_tensors(path: str | Path) -> Any:
    """Load a torch file on the CPU, running no code from it. Tensors are read when used."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint {path} (looked from {Path.cwd()}). Correct the path, or "
            "first run the stage that writes it."
        )
    try:
        return torch.load(str(path), "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than tensors and plain data, or is no PyTorch file, so it was "
            "not opened. Give an mmhyperface checkpoint, or convert a bare state dict."
        ) from None
    except PermissionError:
        raise
    except Exception as error:  # A damaged archive fails in too many ways to list.
        raise InputError(
            f"{path} is cut short or is not a checkpoint ({type(error).__name__}). Copy it "
            "again, or use an earlier one."
        ) from None


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load one of our checkpoints."""
    checkpoint = read_tensors(path)
    check_record(checkpoint, path)
    return checkpoint


def check_record(checkpoint: Any, source: str | Path) -> None:
    """Stop unless this release can read the checkpoint."""
    record = checkpoint.get(RECORD) if isinstance(checkpoint, dict) else None
    if not isinstance(record, dict) or not isinstance(checkpoint.get("state_dict"), dict):
        raise InputError(
            f"{source} was not written by mmhyperface: it does not describe its model. Pass "
            "arcface_torch's weights through 'mmhyperface convert'; name a backbone's weights "
            "from elsewhere in its init_cfg."
        )
    if isinstance(version := record.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{source} has checkpoint format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mmhyperface."
        )
    for field, kind in _RECORD_FIELDS.items():
        if not isinstance(record.get(field), kind):
            raise InputError(f"{source} is damaged: it has no {field}. Use another copy.")


def write_checkpoint(path: str | Path, checkpoint: Mapping[str, Any]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        torch.save(checkpoint, file)


def plain(value: Any) -> Any:
    """Rebuild nested data from the types that ``weights_only`` loads, leaving out functions."""
    if isinstance(value, Counter):
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if not callable(item)}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def digest_weights(state: Mapping[str, torch.Tensor], settings: Any = None) -> str:
    """Name a set of tensors by their keys and content, and by any settings that go with them."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for key in sorted(state):
        digest.update(key.encode())
        digest.update(state[key].detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def part_of(state: Mapping[str, torch.Tensor], *parts: str) -> dict[str, torch.Tensor]:
    """Select the weights of some of a recogniser's parts."""
    return {key: value for key, value in state.items() if key.partition(".")[0] in parts}
