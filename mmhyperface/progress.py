"""Progress on standard error, from the first process only."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
PATIENCE = 2.0
"""Seconds before work that is usually quick shows a bar."""


class _Bar(tqdm):
    """A bar without tqdm's monitor thread, or its lock, which sets the start method."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


def _first_process() -> bool:
    return os.getenv("RANK", "0") == "0"


def progress_bar(
    description: str, total: int | None, initial: int = 0, unit: str = "face", delay: float = 0
) -> tqdm:
    """Make a bar, shown after ``delay`` seconds, that redraws rarely when it goes to a file."""
    return _Bar(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=delay,
        mininterval=0.2 if sys.stderr.isatty() else 15.0,
        miniters=1,
        disable=not _first_process(),
    )


def tracked(items: Iterable[Item], description: str, unit: str = "face") -> Iterator[Item]:
    """Yield the items, and show a bar if working through them takes a while."""
    total = len(items) if isinstance(items, Sized) else None
    with progress_bar(description, total, unit=unit, delay=PATIENCE) as bar:
        for item in items:
            yield item
            bar.update()


def say(message: str) -> None:
    if _first_process():
        print(message, file=sys.stderr, flush=True)
