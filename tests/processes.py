"""Processes that start at once, forked from a server that has loaded the libraries.

A fresh interpreter takes seconds to load them, so only tests of the launchers start one.
"""

import gc
import json
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from helpers import free_port, run

LOADED = [
    "mmhyperface.apis.starting",
    "mmhyperface.evaluation.metrics",
    "mmpretrain.models",
    "torch._dynamo",
]


def fork_server():
    """Return the context to start processes from. They run on one thread of the CPU."""
    multiprocessing.set_forkserver_preload(LOADED)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""):
        multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _as_rank(rank, count, port, answer, function, args):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE=str(count))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    gc.freeze()  # A collection would walk the libraries' objects, and so copy all their pages.
    gc.set_threshold(200_000)
    returned = function(*args)
    if not rank:
        answer.write_bytes(pickle.dumps(returned))


def on_ranks(count, function, *args):
    """Call a function in processes that have torchrun's variables; return the first's answer."""
    method, deadline = fork_server().get_start_method(), time.monotonic() + 200
    with tempfile.TemporaryDirectory() as folder:
        job = count, free_port(), (answer := Path(folder, "answer")), function, args
        ranks = torch.multiprocessing.start_processes(
            _as_rank, job, count, join=False, start_method=method
        )
        try:
            while not ranks.join(1):
                assert time.monotonic() < deadline, "a process hangs"
        finally:
            for process in ranks.processes:
                process.kill()
        return pickle.loads(answer.read_bytes())


def _succeed(*args):
    status, out, log = run(*args, "--json", "--launcher", "pytorch")
    assert status == 0, log[-3000:]
    assert bool(out) == (os.environ["RANK"] == "0")
    return out and json.loads(out), log


def distributed(count, *args):
    """Run the command on several processes; return its result and the first one's log."""
    return on_ranks(count, _succeed, *args)
