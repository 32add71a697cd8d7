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


class _History:
    """A ``HistoryBuffer`` of MMEngine's log."""

    def __setstate__(self, state: Any) -> None:
        import torch  # Reading a .bin must not load it.

        self.columns = [torch.tensor(state[f"_{key}_history"].values) for key in ("log", "count")]


class _Function:
    """A method that a scheduler or the log keeps. It is dropped: a resumed run has its own."""

    def __init__(self, *_: Any) -> None:
        pass


class _Settings:
    """A kind of dictionary, which becomes a plain one."""

    def __new__(cls, *_: Any) -> Any:
        return {}


_TRAINERS = "mmengine.", "pytorch_lightning.", "lightning.", "lightning_fabric.", "argparse."
_KNOWN = {
    **NUMPY,
    "builtins.getattr": _Function,
    "mmengine.logging.history_buffer.HistoryBuffer": _History,
}


def stand_ins(names: list[str]) -> list[Any]:
    """Choose, for torch's ``safe_globals``, among the names that a Runner's checkpoint holds."""
    known = (name for name in names if name in _KNOWN or name.startswith(_TRAINERS))
    return [(_KNOWN.get(n, _Settings if n.endswith("Dict") else _Function), n) for n in known]


def without_stand_ins(value: Any) -> Any:
    """Turn what was loaded with ``stand_ins`` into plain data, in place where that can be done."""
    if isinstance(value, dict):
        for key, item in list(value.items()):
            value[key] = without_stand_ins(item)
            if isinstance(item, _Function):
                del value[key]
    elif type(value) in (list, tuple):
        return type(value)(map(without_stand_ins, value))
    elif isinstance(value, Array):
        return value.values.reshape(value.shape, order="F" if value.by_column else "C").tolist()
    return value.columns if isinstance(value, _History) else value
