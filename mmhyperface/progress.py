"""Progress on standard error, from the first process only."""

import os
import sys

from tqdm import tqdm


def _first_process() -> bool:
    return os.getenv("RANK", "0") == "0"


def progress_bar(
    description: str, total: int, initial: int = 0, unit: str = "face", delay: float = 0
) -> tqdm:
    """Make a bar, shown after ``delay`` seconds, that redraws rarely when it goes to a file."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=delay,
        mininterval=0.2 if sys.stderr.isatty() else 15.0,
        maxinterval=60,
        disable=not _first_process(),
    )


def say(message: str) -> None:
    if _first_process():
        print(message, file=sys.stderr, flush=True)
