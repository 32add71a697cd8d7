"""How much longer ten times the input takes, in one warm process.

python benchmarks/growth.py [calibrate] [report] [remove] [--share S]
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from galleries import open_gallery, write_model
from scale_growth import write_set
from scale_scoring import DIM, command, draw_centers
from timing import parse_with_share, sized


def calibrate(folder: Path, times: int) -> float:
    own = (
        "--max-images",
        sized(1200, 40) * times,
        "--far",
        1 / sized(1000, 4),
        "--out",
        folder / "calibration.json",
    )
    return command("calibrate", folder / "model.pth", folder / "faces", *own)


def report(listed: bool, folder: Path, times: int) -> float:
    pairs = (
        ("--pairs", folder / "pairs.txt") if listed else ("--max-images", sized(1200, 40) * times)
    )
    return command("report", folder / "model.pth", folder / "faces", *pairs, "--out", folder / "r")


def remove(folder: Path, times: int) -> float:
    write_model(folder := folder / "removing")
    gallery, people = open_gallery(folder), [str(n) for n in range(sized(10_000) * times)]
    gallery.enrol_embeddings(people, draw_centers(len(people)), [float(DIM)] * len(people))
    start = time.perf_counter()
    for person in people:
        gallery.remove(person)
    return time.perf_counter() - start


ROWS: dict[str, Callable[[Path, int], float]] = {
    "calibrate, 1,200 to 12,000 images": calibrate,
    "report on all pairs, 1,200 to 12,000 images": partial(report, False),
    "report on a list, 6,000 to 60,000 pairs": partial(report, True),
    "remove 10,000 to 100,000 unsaved people": remove,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="the first words of some rows (default: all)")
    starts = tuple(parse_with_share(parser, argv).rows) or ""
    if not (rows := [row for row in ROWS.items() if row[0].startswith(starts)]):
        parser.error("choose from calibrate, report, remove")
    with tempfile.TemporaryDirectory() as folder:
        writing: Callable[[Path, int], float] = partial(write_set, images=1200)
        for title, work in [("", writing), *rows]:
            with contextlib.redirect_stdout(log := io.StringIO()), contextlib.redirect_stderr(log):
                sizes = (1, 1, 10) if title else (1, 10)  # The first run loads the libraries.
                small, large = [work(Path(folder, str(times)), times) for times in sizes][-2:]
            if title:
                print(f"{title:<48}{small:7.2f} s{large:7.2f} s{large / small:6.1f}×", flush=True)


if __name__ == "__main__":
    main()
