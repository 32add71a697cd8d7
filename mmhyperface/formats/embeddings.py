"""Stored embeddings: a NumPy ``.npz`` that opens without pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.formats.files import atomic_path

FORMAT_VERSION = 1


def write_embeddings(path: str | Path, arrays: Mapping[str, Any]) -> None:
    """Write the arrays and the format's version to exactly ``path``."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)
