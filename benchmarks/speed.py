"""Ours against its baseline, in turns: the ratio of their times with its range, and peak memory.

    python benchmarks/speed.py [ROW ...] [--rounds N] [--device cpu|cuda] [--share S]

It prints a Markdown table for the CPU and, if there is one, for the GPU. The data is generated.
The training rows need 17 GB of memory.
"""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import speed_inference
import speed_scoring
import speed_training
import torch
from timing import Row, alternate, apart, parse_with_share

ROWS = {**speed_training.ROWS, **speed_scoring.ROWS, **speed_inference.ROWS}
_HEADING = """| work | baseline | ours | baseline's | speed against it | GB, ours / baseline's |
|---|---|---|---|---|---|"""


def run(row: Row, device: str, rounds: int) -> None:
    programs = {**row.ours, **row.baselines}
    with tempfile.TemporaryDirectory() as folder:
        if row.prepare:
            apart(row.prepare, Path(folder))
        timings = alternate([*programs.values()], device, Path(folder), row.threads, rounds)
    found = dict(zip(programs, timings, strict=True))
    for ours, baseline in product(row.ours, row.baselines):
        sides, ratios = (
            (found[ours], found[baseline]),
            found[baseline].seconds / found[ours].seconds,
        )
        cells = (
            row.title + f": {ours}" * (ours != "ours"),
            baseline,
            *(f"{np.median(side.seconds):.3g} s" for side in sides),
            f"{np.median(ratios):.3g}× ({ratios.min():.3g} to {ratios.max():.3g})",
            " / ".join(f"{side.gigabytes:.1f}" for side in sides),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: each that there is")
    args = parse_with_share(parser, argv)
    if not set(args.rows) <= set(ROWS) or args.rounds < 1:
        parser.error(f"give 1 round or more, and rows from {', '.join(ROWS)}")
    devices = [args.device] if args.device else ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
    for device in devices:
        name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
        print(f"\nOn {name}, with torch {torch.__version__}:\n\n{_HEADING}", flush=True)
        for row in map(ROWS.__getitem__, args.rows or ROWS):
            if device == "cpu" or row.on_gpu:
                run(row, device, args.rounds)


if __name__ == "__main__":
    main()
