"""Stand-ins for the objects that MMEngine or Lightning leaves in a checkpoint."""

from typing import Any

import torch

from mmhyperface.io.pickles import NUMPY, Array


class _History:
    """A ``HistoryBuffer`` of MMEngine's log."""

    def __setstate__(self, state: Any) -> None:
        self.columns = [
            torch.tensor(state[key].values) for key in ("_log_history", "_count_history")
        ]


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
