"""``--processes N``: run a subcommand on several processes of this machine."""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence


def end_with(launcher: int) -> None:
    """End this process if its parent is killed. It would hold its GPU, and race the next run."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _child(
    rank: int, count: int, port: int, parent: int, run: Callable[[list[str]], int], argv: list[str]
) -> None:
    import torch

    end_with(parent)
    group = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE=count)
    os.environ.update({k: str(v) for k, v in dict(group, RANK=rank, LOCAL_RANK=rank).items()})
    if "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // count))
        os.environ.setdefault("MKL_NUM_THREADS", os.environ["OMP_NUM_THREADS"])
        torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    raise SystemExit(run([*argv, "--processes", "1", "--launcher", "pytorch"]))


def spawn(count: int, run: Callable[[list[str]], int], argv: Sequence[str]) -> int:
    """Run ``run(argv)`` in each process, stop all if one fails, and return an exit status."""
    from torch import multiprocessing

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    try:
        multiprocessing.spawn(_child, (count, port, os.getpid(), run, list(argv)), nprocs=count)
    except multiprocessing.ProcessExitedException as failure:
        if failure.exit_code > 0:  # That process has said why.
            return failure.exit_code
        raise OSError(f"{failure}. If it ran out of memory, use fewer processes.") from None
    return 0
