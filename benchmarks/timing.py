"""Timing several programs in turns, each in a process of its own, so that its memory is its own."""

import argparse
import contextlib
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SHARE, _SHORTEST_TURN = "BENCHMARK_SHARE", 0.5
# What the command asks of glibc. Every timed process gets it, the baselines too.
_ALLOCATOR = dict(MALLOC_MMAP_THRESHOLD_=str(1 << 25), MALLOC_TRIM_THRESHOLD_=str(1 << 29))


def sized(count: int, least: int = 1) -> int:
    """Shrink an input by the share that ``--share`` gave."""
    return max(least, round(count * float(os.getenv(_SHARE, "1"))))


def parse_with_share(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> Any:
    parser.add_argument("--share", type=float, default=1, help="of each input's size (default: 1)")
    args = parser.parse_args(argv)
    os.environ[_SHARE] = str(args.share)  # So that the timed processes know it too.
    return args


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, as a process starts from its parent's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


class Stage(NamedTuple):
    """What a timed program is given. It sets itself up, then calls ``lap`` after each repeat."""

    device: str
    folder: Path
    lap: Callable[[], None]

    def repeat(self, work: Callable[[], Any]) -> None:
        while True:
            work()
            self.lap()


Program = Callable[[Stage], None]


class Row(NamedTuple):
    """Each of ``ours`` is compared with each of ``baselines``."""

    title: str
    ours: dict[str, Program]
    baselines: dict[str, Program]
    prepare: Callable[[Path], None] | None = None
    threads: int | None = None
    on_gpu: bool = True


class Timing(NamedTuple):
    seconds: np.ndarray
    gigabytes: float


def peak_gigabytes(device: str = "cpu") -> float:
    if device == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _serve(program: Program, device: str, folder: Path, threads: int | None, pipe: Any) -> None:
    import torch

    start, repeats = -np.inf, 0

    def lap() -> None:
        nonlocal start, repeats
        if device == "cuda":
            torch.cuda.synchronize()
        repeats += 1
        if (seconds := time.perf_counter() - start) >= _SHORTEST_TURN:
            pipe.send((seconds / repeats, peak_gigabytes(device)))
            if not pipe.recv():
                raise SystemExit
            start, repeats = time.perf_counter(), 0

    if device == "cuda":
        torch.backends.cudnn.benchmark = True
    if threads:
        torch.set_num_threads(threads)
    with contextlib.redirect_stdout(sys.stderr):
        program(Stage(device, folder, lap))


def alternate(
    programs: Sequence[Program], device: str, folder: Path, threads: int | None, rounds: int
) -> list[Timing]:
    """Warm each program up once, then give each ``rounds`` turns. Only one runs at a time."""
    os.environ.update(_ALLOCATOR)
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    turns: list[list[Any]] = [[] for _ in programs]
    try:
        for program in programs:
            near, far = context.Pipe()
            process = context.Process(target=_serve, args=(program, device, folder, threads, far))
            process.start()
            far.close()
            pipes.append(near)
            processes.append(process)
            near.recv()
        for _ in range(rounds):
            for pipe, own in zip(pipes, turns, strict=True):
                pipe.send(True)
                own.append(pipe.recv())
    except EOFError:
        raise SystemExit("A timed program ended early. Did it run out of memory?") from None
    finally:
        for pipe, process in zip(pipes, processes, strict=True):
            with contextlib.suppress(OSError):
                pipe.send(False)
            process.join()
    return [Timing(np.array(own)[:, 0], own[-1][1]) for own in turns]
