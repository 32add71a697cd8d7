"""``--processes N``: run a subcommand on several processes of this machine."""

import argparse
import os
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

from mmhyperface.cli.arguments import run_options


def share_cores() -> None:
    """Keep waiting threads from spinning on cores that others need. Call it before NumPy loads.

    The libraries read these variables as they load. Any that the user has set is obeyed.
    """
    if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}:
        # Some 20 µs of spinning still bridge the gap between two operations.
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="1000")
    if not os.environ.keys() & {"OMP_NUM_THREADS", "GOTO_NUM_THREADS"}:
        # NumPy's threads spin inside a product, whatever they are told. Large ones are torch's.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def end_with(launcher: int) -> None:
    """End this process if its parent is killed. It would hold its GPU, and race the next run."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def launch(count: int, argv: Sequence[str]) -> int:
    """Run the command again under torchrun, and return an exit status."""
    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    group = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={count}"
    try:
        run.main([*group, "--module", "mmhyperface", *argv, "--processes=1", "--launcher=pytorch"])
    except ChildFailedError as failure:
        rank, first = failure.get_first_failure()
        if first.exitcode > 0:  # That process has said why.
            return first.exitcode
        raise OSError(
            f"Process {rank} was ended by {first.signal_name()}. If it ran out of memory, use "
            "fewer processes."
        ) from None
    return 0


def joined(args: argparse.Namespace) -> AbstractContextManager[None]:
    """Be one of the launcher's processes, if there is a launcher."""
    from mmengine.config import Config

    from mmhyperface.engine.jobs import process_group

    (cfg := Config()).merge_from_dict(run_options(args))
    return process_group(args.launcher, cfg)
