"""Stand-ins for what other programs pickle, so that nothing a file names is imported or called.

That includes NumPy, whose own constructors can be made to read raw bytes as pointers.
"""

import pickle
import re
from typing import Any

import numpy as np


class _Dtype:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.code = code.decode() if isinstance(code, bytes) else code
        if not re.fullmatch(r"[biuf][1248]", self.code):
            raise pickle.UnpicklingError(f"it holds an array of type {self.code}")

    def __setstate__(self, state: Any) -> None:
        self.code = (">" if state[1] in (">", b">") else "<") + self.code


def _from_buffer(data: bytes, dtype: _Dtype, *_: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.code)


class Array:
    """Stands in for a NumPy array. ``values`` is flat, whatever the ``shape``."""

    def __init__(self, *_: Any) -> None:
        self.values, self.shape, self.by_column = np.zeros(0, dtype=np.uint8), (0,), False

    def __setstate__(self, state: Any) -> None:
        self.shape, dtype, self.by_column, data = state[-4:]
        self.values = _from_buffer(data, dtype)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return _from_buffer(data, dtype).item()


_CORE = {
    "multiarray._reconstruct": Array,
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _from_buffer,
}
NUMPY: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": Array,
    **{f"numpy.{core}.{name}": item for core in ("core", "_core") for name, item in _CORE.items()},
}
