"""Real kills. ``KILL_ROUNDS=50`` tries more moments than the usual run."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, run, skip_formatting, tiny_distiller, weights, write_config
from processes import distributed, fork_server

from mmhyperface.apis import embedding

ROUNDS = int(os.getenv("KILL_ROUNDS", "1"))
SHARDED = {"model.head": dict(type="PartialFCHead", num_classes=400, sample_rate=0.3)}
ENVIRONMENT = dict(os.environ, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")


def doomed(command, folder, moment):
    """Run a command, and kill it as it is about to open, rename or remove its nth file."""
    count = itertools.count(1)

    def watch(event, arguments):
        touched = event in ("open", "os.rename", "os.remove") and str(folder) in str(arguments[0])
        if touched and next(count) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    skip_formatting()
    embedding._ROWS_A_PART = 12
    sys.addaudithook(watch)
    status, _, log = run(*command, folder / "e.npz" if command[0] == "embed" else folder)
    assert status == 0, log


def attempt(*arguments):
    (process := fork_server().Process(target=doomed, args=arguments)).start()
    process.join(200)
    process.kill()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode == 0


def finished(folder):
    """Open all that can be taken for a result, and note which version of each file it is."""
    readers = {
        ".pth": weights,
        ".npy": np.load,
        ".npz": lambda path: dict(np.load(path)),
    }
    paths = [path for path in folder.rglob("*") if path.suffix in readers]
    return {str(p.relative_to(folder)): (p.stat().st_mtime_ns, readers[p.suffix](p)) for p in paths}


@pytest.fixture
def commands(trained, data, tmp_path):
    often = {"train_cfg.max_epochs": 3, "default_hooks.checkpoint.by_epoch": False}
    often["default_hooks.checkpoint.interval"] = 3
    first = write_config(tmp_path / "first.py", data, **SHARDED, **often)
    student = write_config(tmp_path / "student.py", data, tiny_distiller(trained.members), **often)
    cached = {"model.cache": dict(path="@/cache", views=2)}
    stages = dict(student=dict(config=str(student), options=cached))
    (tmp_path / "plan.py").write_text(f"stages = {stages}\nevaluation = dict(config='first.py')")
    return dict(
        train=("train", first, "--resume", "--work-dir"),
        cache=("cache", student, "--work-dir", tmp_path / "logs", "--out"),
        embed=("embed", trained.student, data / "train", "--out"),
        pipeline=("pipeline", tmp_path / "plan.py", "--work-dir"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train", "cache", "embed", "pipeline"])
def test_a_command_that_is_killed_again_and_again_ends_as_an_unbroken_one(commands, tmp_path, name):
    assert attempt(commands[name], tmp_path / "whole", 0)
    whole, rng = finished(tmp_path / "whole"), np.random.default_rng(0)
    for number in range(ROUNDS):
        folder, seen, kills = tmp_path / f"round{number}", {}, 0
        while not attempt(commands[name], folder, int(rng.uniform(4, 12) * 1.6**kills)):
            seen, kills = {**finished(folder), **seen}, kills + 1
        end = finished(folder)
        assert kills > 1 and seen and end.keys() == whole.keys()
        for file, (version, content) in end.items():
            np.testing.assert_equal(plain(content), plain(whole[file][1]))
            # A checkpoint is written again if the kill came before the pointer to it.
            assert file not in seen or "iter_" in file or seen[file][0] == version
        assert not [*folder.rglob("*.pth.partial"), *folder.rglob("*.np?.partial")]


def plain(content):
    return {k: np.asarray(v) for k, v in content.items()} if isinstance(content, dict) else content


KILL_ONE = """
import os, signal, torch.distributed as dist

def dying(function, calls=[0]):
    def call(*args, **options):
        calls[0] += os.path.exists(os.path.join(os.path.dirname(__file__), "c/last_checkpoint"))
        rank, moment = os.getenv("KILL", "-1 0").split()
        if dist.get_rank() == int(rank) and calls[0] == int(moment):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **options)
    return call

dist.all_gather, dist.broadcast = dying(dist.all_gather), dying(dist.broadcast)
"""


def launched(command, **variables):
    """Wait for the end of the output, which any process that is left over would hold open."""
    options = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    env = dict(ENVIRONMENT, **variables)
    process = subprocess.Popen(map(str, command), env=env, start_new_session=True, **options)
    try:
        return (*process.communicate(timeout=200), process.returncode)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def forked(words, folder):
    """Run a command whose torchrun forks its processes. It then wants a file, not a module."""
    os.chdir(folder)
    shutil.copy(ROOT / "mmhyperface/__main__.py", "mmhyperface")
    os.environ.update(PET_RUN_PATH="1", PET_START_METHOD="fork")
    sys.exit(run(*words)[0])


@pytest.mark.slow
def test_when_one_process_is_killed_all_stop_and_the_same_command_goes_on(
    data, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "kill_one.py").write_text(KILL_ONE)
    settings = {
        "custom_imports": dict(imports=["kill_one"]),
        "train_cfg.max_epochs": 4,
        "train_dataloader.num_workers": 1,
    }
    config = write_config(tmp_path / "c.py", data, **SHARDED, **settings)
    words = "train", config, "--processes", 2, "--resume"
    command = sys.executable, "-m", "mmhyperface", *words
    out, log, status = launched(command, KILL="1 5", PYTHONPATH=os.pathsep.join(sys.path))
    assert status and not out and "Process 1 was ended by SIGKILL" in log
    assert not (tmp_path / "c/epoch_4.pth").exists()
    (process := fork_server().Process(target=forked, args=(words, tmp_path))).start()
    process.join(200)
    process.terminate()
    assert process.exitcode == 0
    assert any("Load checkpoint from" in log.read_text() for log in tmp_path.glob("c/*/*.log"))
    whole, _ = distributed(2, "train", config, "--work-dir", tmp_path / "whole")
    ends = weights(whole["checkpoint"]), weights(tmp_path / "c/epoch_4.pth")
    torch.testing.assert_close(*ends, rtol=0, atol=0)


ORPHAN = """
import os, signal, time
from mmhyperface.cli import main

if os.fork():
    time.sleep(1000)
os.environ["TORCHELASTIC_RUN_ID"] = "a run"
main(["configs", "cosface"])
os.kill(os.getppid(), signal.SIGKILL)
time.sleep(1000)
"""


def test_a_process_ends_when_its_launcher_is_killed():
    out, _, status = launched([sys.executable, "-c", ORPHAN])
    assert "cosface" in out and status == -signal.SIGKILL
