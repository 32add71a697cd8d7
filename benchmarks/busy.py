"""Whole commands with their default threads, beside busy programs and on an idle machine.

    python benchmarks/busy.py [COMMAND ...] [--busy N ...] [--rounds N] [--share S]

Each is compared with itself on one thread, and with the libraries' own ways of waiting.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from speed_training import NETWORKS, write_faces
from timing import parse_with_share

COMMANDS = {
    "embed": "embed model.pth train.rec --out faces.npz",
    "fit-kappa": "fit-kappa model.pth train.rec --out kappa.pth",
}
SETTINGS = {
    "ours": {},
    "one thread": dict(OMP_NUM_THREADS="1"),
    "the libraries' waits": dict(GOMP_SPINCOUNT="300000", OPENBLAS_NUM_THREADS=str(os.cpu_count())),
}


def _write_inputs(folder: Path) -> None:
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    write_faces(folder, 64)
    save_recognizer(folder / "model.pth", FaceRecognizer(**NETWORKS["mobilefacenet"]))


@contextmanager
def _busy(count: int) -> Iterator[None]:
    """Run programs that only spin, and that end with this one."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    programs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def seconds(words: Sequence[str], folder: Path, settings: dict[str, str]) -> float:
    tuned = "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_"
    env = {key: value for key, value in os.environ.items() if not key.startswith(tuned)} | settings
    command, start = [sys.executable, "-m", "mmhyperface", *words], time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", help=f"any of {', '.join(COMMANDS)} (default: all)")
    usual = [0, os.cpu_count()]
    parser.add_argument("--busy", type=int, nargs="+", default=usual, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=1, help="default: %(default)s")
    args = parse_with_share(parser, argv)
    if not set(args.commands) <= set(COMMANDS):
        parser.error(f"choose from {', '.join(COMMANDS)}")
    print(f"| command | busy programs | {' | '.join(SETTINGS)} |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Path(folder))
        for name, count in product(args.commands or COMMANDS, args.busy):
            with _busy(count):
                times = [
                    [
                        seconds(COMMANDS[name].split(), Path(folder), own)
                        for own in SETTINGS.values()
                    ]
                    for _ in range(args.rounds)
                ]
            cells = " | ".join(f"{own:.3g} s" for own in np.median(times, axis=0))
            print(f"| {name} | {count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
