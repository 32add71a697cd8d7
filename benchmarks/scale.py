"""Time and peak memory at the papers' scale, on generated data and on the CPU.

    python benchmarks/scale.py [growth] [index] [ijb] [megaface] [--share S]

Each row runs in a process of its own, so that its peak memory is its own. They need up to 5 GB of
scratch disk.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scale_growth import growth
from scale_scoring import Row, ijb, megaface
from timing import apart, parse_with_share, peak_gigabytes, sized

IMAGES = 42_474_557  # WebFace42M


def _write_lines(folder: Path) -> None:
    from mmhyperface.datasets.sources.recordio import write_record

    with (folder / "train.rec").open("wb") as pack:
        # Sparse: every key of the index leads to one record, at an offset of the usual length.
        pack.seek(offset := 200_000_000_000)
        write_record(pack, 0, [0], b"face")
    with (folder / "train.idx").open("w") as index, (folder / "list.txt").open("w") as listing:
        for start in range(1, sized(IMAGES), 1 << 20):
            keys = range(start, min(start + (1 << 20), sized(IMAGES)))
            index.write("".join([f"{key}\t{offset}\n" for key in keys]))
            listing.write("".join([f"{key // 21:07}/{key:08}.jpg {key // 21}\n" for key in keys]))
        index.write(f"0\t{offset}\n")  # As in insightface's packs, key 0 comes last.
        listing.write("0000000/00000000.jpg 0\n")


def open_set(path: Path) -> float:
    from mmhyperface.datasets.sources.opening import open_faces

    start = time.perf_counter()
    assert len(open_faces(path, check=False)) == sized(IMAGES)
    return time.perf_counter() - start


def index(folder: Path) -> Iterator[Row]:
    _write_lines(folder)
    yield f"open a pack of {sized(IMAGES):,} images", open_set, (folder / "train.rec",)
    yield f"open a list of {sized(IMAGES):,} images", open_set, (folder / "list.txt",)


def _measure(work: Callable[..., float], arguments: tuple[Any, ...]) -> tuple[float, float]:
    with contextlib.redirect_stdout(sys.stderr):
        seconds = work(*arguments)
    return seconds, peak_gigabytes()


def main(argv: Sequence[str] | None = None) -> None:
    groups = {group.__name__: group for group in (growth, index, ijb, megaface)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(groups)} (default: all)")
    names = parse_with_share(parser, argv).groups or list(groups)
    if not set(names) <= set(groups):
        parser.error(f"choose from {', '.join(groups)}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for title, work, arguments in groups[name](Path(folder)):
                seconds, gigabytes = apart(_measure, work, arguments)
                print(f"{title:<54}{seconds:7.2f} s{gigabytes:7.2f} GB", flush=True)


if __name__ == "__main__":
    main()
