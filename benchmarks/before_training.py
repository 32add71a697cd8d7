"""How long ``distil`` works before its first step, in this checkout and in others.

python benchmarks/before_training.py TEACHER ... --data FACES --student MODEL [--against FOLDER ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(checkout: Path, words: list[str]) -> float:
    """Run the command until it shows its bar of steps."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mmhyperface", "distil", *words, "--out", "student.pth"]
        env, start = dict(os.environ, PYTHONPATH=str(checkout.absolute())), time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE) as run:
            assert run.stderr is not None
            log = b""
            while b"Distilling" not in log:
                if not (more := os.read(run.stderr.fileno(), 1 << 16)):
                    raise SystemExit(log.decode())
                log += more
            run.kill()
            return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teachers", nargs="+", type=os.path.abspath)
    parser.add_argument("--data", required=True, type=os.path.abspath)
    parser.add_argument("--student", required=True, type=os.path.abspath)
    parser.add_argument("--against", nargs="+", type=Path, default=[], help="other checkouts")
    args = parser.parse_args()
    words = [*args.teachers, "--data", args.data, "--student", args.student]
    for checkout in (Path(__file__).parents[1], *args.against):
        print(f"{checkout.name}: {seconds(checkout, words):.1f} s", flush=True)


if __name__ == "__main__":
    main()
