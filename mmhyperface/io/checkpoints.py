"""Checkpoints: MMEngine's layout, in plain data, with a record that rebuilds the model.

Ours open with ``torch.load(path, weights_only=True)`` and no allow-list. Where no hook of ours
was there to see to that, the model has left its record in the ``_metadata`` of its state dict.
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
import safetensors.torch
import torch
from torch import serialization

from mmhyperface.errors import InputError
from mmhyperface.io.files import atomic_path
from mmhyperface.io.hub import local_file
from mmhyperface.io.pickles import stand_ins, without_stand_ins

FORMAT_VERSION = 1
RECORD = "mmhyperface"
METHOD_STATE = "distiller_state"
"""A distiller's own weights, such as a discriminator's. Only resuming needs them."""
_RECORD_FIELDS = {"format_version": int, "model": dict, "space_id": str, "tempering": dict}


def _compare_checksums(path: Path) -> None:
    """torch writes them, unless it is told not to, but does not look at them."""
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and archive.testzip():
            raise zipfile.BadZipFile


def read_tensors(path: str | Path, mapped: bool = True) -> Any:
    """Load a torch or safetensors file on the CPU, running no code from it."""
    path = local_file(path)
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint {path} (looked from {Path.cwd()}). Correct the path, or "
            "first run the stage that writes it."
        )
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        zipped = zipfile.is_zipfile(path)
        if zipped:
            _compare_checksums(path)
        names = serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        with serialization.safe_globals(stand_ins(names)):
            return without_stand_ins(
                torch.load(str(path), "cpu", weights_only=True, mmap=zipped and mapped)
            )
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than tensors and plain data, or is no PyTorch file, so it was "
            "not opened. Give an mmhyperface checkpoint, or convert a bare state dict."
        ) from None
    except PermissionError:
        raise
    except Exception as error:  # A damaged archive fails in too many ways to list.
        raise InputError(
            f"{path} is cut short, damaged or not a checkpoint ({type(error).__name__}). "
            "Copy it again, or use an earlier one."
        ) from None


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load one of our checkpoints."""
    if not find_record(checkpoint := read_tensors(path), path):
        raise not_ours(path)
    return checkpoint


def not_ours(source: str | Path) -> InputError:
    return InputError(
        f"{source} was not written by mmhyperface: it does not describe its model. Pass it "
        "through 'mmhyperface convert', or name a backbone's weights in its init_cfg."
    )


def take_recognizer(checkpoint: dict[str, Any], path: str) -> None:
    """Leave the weights of the module at ``path`` in ``state_dict``, under their own names."""
    prefix, state = f"{path}.", checkpoint["state_dict"]
    if path:
        own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        checkpoint["state_dict"] = own
        if rest := {k: v for k, v in state.items() if not k.startswith(prefix)}:
            checkpoint[METHOD_STATE] = rest


def find_record(checkpoint: Any, source: str | Path) -> bool:
    """Say whether a checkpoint is ours, and bring it to the usual layout if it has another."""
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("state_dict"), dict):
        return False
    for path, noted in getattr(checkpoint["state_dict"], "_metadata", {}).items():
        if RECORD in noted and RECORD not in checkpoint:
            checkpoint[RECORD] = noted[RECORD]
            take_recognizer(checkpoint, path)
    if not isinstance(record := checkpoint.get(RECORD), dict):
        return False
    if isinstance(version := record.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{source} has checkpoint format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mmhyperface."
        )
    for field, kind in _RECORD_FIELDS.items():
        if not isinstance(record.get(field), kind):
            raise InputError(f"{source} is damaged: it has no {field}. Use another copy.")
    return True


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
