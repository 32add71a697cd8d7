"""Ours against its baseline, in turns: the ratio of their times with its range, and peak memory.

    python benchmarks/speed.py [ROW ...] [--rounds N] [--device cpu|cuda]

It runs on the CPU and, if there is one, on the GPU. The data is generated. The training rows
need 17 GB of memory.
"""

import argparse
import multiprocessing
import os
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import speed_inference
import speed_scoring
import speed_training
import torch
from timing import Row, alternate

ROWS = {**speed_training.ROWS, **speed_scoring.ROWS, **speed_inference.ROWS}


def run(row: Row, device: str, rounds: int) -> None:
    programs = {**row.ours, **row.baselines}
    with tempfile.TemporaryDirectory() as folder:
        if row.prepare:  # Apart, as a process starts from its parent's peak memory.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(row.prepare, (Path(folder),))
        timings = alternate([*programs.values()], device, Path(folder), row.threads, rounds)
    found = dict(zip(programs, timings, strict=True))
    print(f"{row.title} [{device}]")
    for name, (seconds, gigabytes) in found.items():
        print(f"  {name:<44}{np.median(seconds):9.4g} s{gigabytes:7.2f} GB")
    for ours, baseline in product(row.ours, row.baselines):
        ratios = found[baseline].seconds / found[ours].seconds
        print(
            f"  {ours}: {np.median(ratios):.3g}× the speed of {baseline} ({ratios.min():.3g} to "
            f"{ratios.max():.3g}), in {found[ours].gigabytes / found[baseline].gigabytes:.0%} of "
            "its memory",
            flush=True,
        )


def main() -> None:
    os.environ["MMHYPERFACE_KEEP_MEMORY"] = "1"  # As the command does.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: each that there is")
    args = parser.parse_args()
    if not set(args.rows) <= set(ROWS) or args.rounds < 1:
        parser.error(f"give 1 round or more, and rows from {', '.join(ROWS)}")
    devices = [args.device] if args.device else ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
    for device, name in product(devices, args.rows or ROWS):
        if device == "cpu" or ROWS[name].on_gpu:
            run(ROWS[name], device, args.rounds)


if __name__ == "__main__":
    main()
