"""A log whose cost does not grow with the run, and that does not wait for the device."""

from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer, MessageHub

_MOST_UNREAD = 1000


class _History(HistoryBuffer):
    """MMEngine's copies all its values to add one. Tensors wait here until somebody reads them."""

    def __init__(self, before: HistoryBuffer) -> None:
        self.max_length, self._unread = before.max_length, list[tuple[Any, int]]()
        self._values, self._counts = before.data
        self._size = len(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return HistoryBuffer, (*self.data, self.max_length)

    def update(self, log_val: Any, count: int = 1) -> None:
        self._unread.append((log_val, count))
        if len(self._unread) >= _MOST_UNREAD:
            self._settle()

    def _settle(self) -> None:
        values, counts = zip(*self._unread, strict=True)
        if all(isinstance(value, torch.Tensor) for value in values):
            values = torch.stack(values).tolist()
        new = np.array([v.item() if isinstance(v, torch.Tensor) else v for v in values])
        kind = np.result_type(self._values, new)
        if self._size + len(new) > len(self._values) or kind != self._values.dtype:
            kept = slice(max(0, self._size - self.max_length), self._size)
            self._size = kept.stop - kept.start
            room = 0, self._size + len(new)
            self._values = np.pad(self._values[kept].astype(kind), room)
            self._counts = np.pad(self._counts[kept], room)
        place = slice(self._size, self._size + len(new))
        self._values[place], self._counts[place] = new, counts
        self._size, self._unread = place.stop, []

    def _window(self) -> slice:
        if self._unread:
            self._settle()
        return slice(max(0, self._size - self.max_length), self._size)

    @property
    def _log_history(self) -> np.ndarray:
        window = self._window()
        return self._values[window]

    @property
    def _count_history(self) -> np.ndarray:
        window = self._window()
        return self._counts[window]


class _PatientHub(MessageHub):
    def update_scalar(self, key: str, value: Any, count: int = 1, resumed: bool = True) -> None:
        if (history := self._log_scalars.get(key)) is None:
            return super().update_scalar(key, value, count, resumed)
        if type(history) is HistoryBuffer:
            history = self._log_scalars[key] = _History(history)
        self._set_resumed_keys(key, resumed)
        if isinstance(value, torch.Tensor) and isinstance(history, _History):
            history.update(value.detach().reshape(()).clone(), count)
        else:
            history.update(self._get_valid_value(value), count)


def log_without_waiting(hub: MessageHub) -> None:
    """Change one hub in place. MMEngine would not find a subclass's instance as the current one."""
    if type(hub) is MessageHub:
        hub.__class__ = _PatientHub
