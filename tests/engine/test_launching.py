"""What a large job needs before and between its steps."""

import gc
import json
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import SGD, free_port, refusal, result, run, tiny_model, weights, write_config
from mmengine.dist import get_rank
from processes import distributed, forked_script, on_ranks

from mmhyperface.compat import devices
from mmhyperface.models import FaceRecognizer


@pytest.fixture
def stranded_gpu(tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100, 535.104'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return tool


def test_a_gpu_that_torch_cannot_use_stops_a_job(stranded_gpu, data, tmp_path, monkeypatch):
    message = refusal(
        "train", config := write_config(tmp_path / "c.py", data), "--launcher=pytorch"
    )
    assert "Tesla V100 with driver 535.104" in message and torch.__version__ in message
    status, _, log = run("train", config)
    assert status == 0 and "535.104" in log
    stranded_gpu.write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18")
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    assert devices.cuda_fault() is None
    (tmp_path / "nvidia0").touch()
    assert "version mismatch" in devices.cuda_fault()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.cuda_fault() is None


@pytest.mark.parametrize("command", ["pipeline", "compare", "embed", "fit-kappa"])
def test_the_group_gets_its_timeout(command, data, tmp_path, monkeypatch):
    def start(launcher, **dist_cfg):
        raise OSError(f"{dist_cfg['timeout']} seconds")

    monkeypatch.setattr("mmhyperface.engine.jobs.start_group", start)
    write_config(tmp_path / "c.py", data, **{"env_cfg.dist_cfg.timeout": 7200})
    (plan := tmp_path / "plan.py").write_text("stages = dict(s=dict(config='c.py'))")
    planned = command in ("pipeline", "compare")
    given = command, *([plan] if planned else ["m.pth", data, "--out", "o"]), "--launcher=pytorch"
    assert refusal(*given, "--dist-cfg", "timeout=3600") == "3600 seconds\n"
    assert not planned or refusal(*given) == "7200 seconds\n"


def embed_with_slow_steps(*args):
    from mmhyperface.apis import embedding

    def slowed(name):
        function = getattr(embedding, name)
        setattr(embedding, name, lambda *a, **o: time.sleep(3) or function(*a, **o))

    slowed("_write_parts" if os.environ["RANK"] == "1" else "write_embeddings")
    status, _, log = run("embed", *args, "--launcher=pytorch", "--dist-cfg", "timeout=2")
    assert status == 0, (get_rank(), log)


@pytest.mark.slow
def test_waiting_for_anothers_work_outlasts_the_timeout(trained, data, tmp_path):
    on_ranks(2, embed_with_slow_steps, trained.student, data / "test", "--out", tmp_path / "e.npz")
    assert len(np.load(tmp_path / "e.npz")["mu"]) == 25


@pytest.mark.slow
def test_two_nodes_end_where_two_processes_of_one_do(data, tmp_path):
    head = dict(type="PartialFCHead", num_classes=12, scale=16.0)
    config = write_config(tmp_path / "c.py", data, tiny_model(head=head), **SGD)
    group = dict(NNODES="2", PORT=free_port(), MASTER_ADDR="127.0.0.1")

    def node(rank):
        return forked_script("dist_train.sh", config, 1, "--json", NODE_RANK=rank, **group)

    one = distributed(2, "train", config, "--work-dir", tmp_path / "one")[0]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(node, "01")
    assert not second
    torch.testing.assert_close(*(weights(o["checkpoint"]) for o in (json.loads(first), one)))


def test_a_finished_stage_leaves_no_worker_and_no_model(data, tmp_path):
    def left():
        models = [own for own in gc.get_objects() if type(own) is FaceRecognizer]
        return {*map(id, models)}, {*multiprocessing.active_children()}

    workers = {"train_dataloader.num_workers": 1, "train_dataloader.persistent_workers": True}
    write_config(tmp_path / "c.py", data, **workers)
    (plan := tmp_path / "plan.py").write_text("stages = dict(s=dict(config='c.py'))")
    before = left()
    result("pipeline", plan, "--work-dir", tmp_path / "out")
    assert all(now <= then for now, then in zip(left(), before, strict=True))
