"""Processes that start at once, forked from a server that has loaded the libraries.

A fresh interpreter takes seconds to load them, so few tests start one.
"""

import gc
import json
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import runpy
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from helpers import free_port, run, script, skip_formatting

LOADED = [
    "mmhyperface.apis.starting",
    "mmhyperface.evaluation.metrics",
    "mmpretrain.models",
    "pytest",
    "scipy.optimize",
    "torch._dynamo",
    "torch.distributed.run",
]


def fork_server():
    """Return the context to start processes from. They run on one thread of the CPU."""
    multiprocessing.set_forkserver_preload(LOADED)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""):
        multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _settle():
    gc.freeze()  # A collection would walk the libraries' objects, and so copy all their pages.
    gc.set_threshold(200_000)
    skip_formatting()


def _as_rank(rank, count, port, answer, function, args):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE=str(count))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    _settle()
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


# It is called in place of Python, and notes how. An empty entry ends the arguments.
_RECORDER = """#!/usr/bin/env bash
{ printf '%s\\0' "$@" ""; env -0; } > "$0.$$"
"""


def _replay(call, cwd):
    """Do what Python would have done. torchrun forks its workers too, in place of starting them."""
    words, _, variables = call.read_text().partition("\0\0")
    words = [word for word in words.split("\0") if word != "-u"]
    os.environ.update(entry.split("=", 1) for entry in variables.split("\0") if entry)
    os.environ.update(PET_RUN_PATH="1", PET_START_METHOD="fork")
    sys.path[:0] = os.environ["PYTHONPATH"].split(os.pathsep)
    os.chdir(cwd)
    os.dup2(os.open(call.with_name("out"), os.O_WRONLY | os.O_APPEND), 1)
    _settle()
    sys.argv = words[1:] if words[0] == "-m" else words
    (runpy.run_module if words[0] == "-m" else runpy.run_path)(sys.argv[0], run_name="__main__")


def forked_script(name, *args, cwd=None, **variables):
    """Run a script of tools/, and fork each Python that it starts. Return what they print."""
    context, cwd = fork_server(), cwd or os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        (recorder := Path(folder, "python")).write_text(_RECORDER)
        recorder.chmod(0o755)
        (out := Path(folder, "out")).touch()
        script(name, *args, cwd=cwd, PYTHON=str(recorder), **variables)
        calls = Path(folder).glob("python.*")
        processes = [context.Process(target=_replay, args=(call, cwd)) for call in calls]
        for process in processes:
            process.start()
        for process in processes:
            process.join(200)
            process.terminate()  # torchrun then ends its workers.
        assert {process.exitcode for process in processes} == {0}
        return out.read_text()
