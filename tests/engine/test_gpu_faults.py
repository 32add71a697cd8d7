"""What differs on a GPU, on the simulated one or with CUDA mocked."""

import os
from unittest.mock import Mock

import mmengine.device.utils
import pytest
import torch
from helpers import random_images, refusal, result, tiny_model, train, write_config
from processes import on_ranks
from simulated import on_device, play_cuda

from mmhyperface.compat import devices
from mmhyperface.compat.distributed import start_group
from mmhyperface.engine.configs import load_config
from mmhyperface.engine.jobs import build_trainer
from mmhyperface.registry import MODELS

SHARDED = tiny_model(head=dict(type="PartialFCHead", num_classes=12, scale=16.0))
SHORT = {"train_dataloader.sampler.epoch_size": 24, "optim_wrapper.optimizer.fused": True}


def resume_on_the_device(config, checkpoint):
    play_cuda()
    found = []
    for options in (
        {"optim_wrapper.type": "AmpOptimWrapper"},
        {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.dtype": "bfloat16"},
        {"optim_wrapper.type": "GpuAmpOptimWrapper", "optim_wrapper.dtype": "bfloat16"},
    ):
        options.update({"resume": True, "load_from": checkpoint, "train_cfg.max_epochs": 2})
        options["optim_wrapper.loss_scale"] = dict(init_scale=2.0)
        (runner := build_trainer(load_config(config, options))).train()
        step = runner.model.head.row_state["step"]
        found.append((runner.optim_wrapper.loss_scaler.is_enabled(), float(step), on_device(step)))
    return found


@pytest.mark.slow
def test_a_cpus_mixed_run_resumes_on_a_gpu_and_only_float16_is_scaled(data, tmp_path):
    checkpoint = train(tmp_path / "c.py", data, SHARDED, "--amp", **SHORT)
    found = on_ranks(1, resume_on_the_device, tmp_path / "c.py", str(checkpoint))
    assert found == [(True, 2, True), (False, 2, True), (False, 2, True)]


@pytest.fixture
def one_gpu(monkeypatch):
    """Return the mock of ``torch.cuda.set_device``."""
    monkeypatch.setattr(os, "environ", {**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    monkeypatch.setattr(mmengine.device.utils, "DEVICE", "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", chosen := Mock())
    return chosen


@pytest.mark.parametrize("command", ["train", "test", "cache"])
def test_too_few_gpus_or_an_unsupported_card_stop_a_run(
    command, one_gpu, data, tmp_path, monkeypatch
):
    more = dict(train=[], test=["model.pth"], cache=["--out", tmp_path / "cache"])[command]
    words = command, write_config(tmp_path / "c.py", data), *more
    os.environ.update(LOCAL_WORLD_SIZE="2", CUDA_VISIBLE_DEVICES="0")
    assert "2 processes need a GPU each" in refusal(*words, "--launcher=pytorch")
    monkeypatch.setattr(devices, "_nvidia_driver", lambda: "Tesla V100 with driver 580")
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernel image")))
    assert "cannot use it: no kernel image" in refusal(*words)


def test_a_slurm_task_that_sees_one_gpu_takes_that_one(one_gpu, monkeypatch):
    os.environ.update(
        SLURM_PROCID="11", SLURM_LOCALID="3", SLURM_NTASKS="16", MASTER_ADDR="127.0.0.1"
    )
    monkeypatch.setattr(torch.distributed, "init_process_group", started := Mock())
    monkeypatch.setattr(torch.multiprocessing, "set_start_method", Mock())
    start_group("slurm", backend="nccl", port=1234)
    started.assert_called_once_with(backend="nccl")
    assert {call.args for call in one_gpu.call_args_list} == {(0,)}
    names = "LOCAL_RANK", "RANK", "WORLD_SIZE", "MASTER_PORT"
    assert [os.environ[name] for name in names] == ["0", "11", "16", "1234"]


def test_the_processes_meet_after_each_checkpoint_within_an_epoch(data, tmp_path, monkeypatch):
    saved, every = [], {"default_hooks.checkpoint": dict(by_epoch=False, interval=2)}
    meet = Mock(side_effect=lambda: saved.append([path.name for path in tmp_path.glob("c/*.pth")]))
    monkeypatch.setattr("mmhyperface.engine.hooks.saving.meet", meet)
    result("train", write_config(tmp_path / "c.py", data, **every))
    assert saved == [["iter_2.pth"]]


def test_the_neck_stays_in_float32_under_mixed_precision():
    model, images = MODELS.build(tiny_model()).eval(), random_images(4)
    with torch.autocast("cpu"):
        ran = model.run(images)
    assert ran.features.dtype == torch.bfloat16
    assert torch.equal(ran.outputs, model.neck(ran.features.float()))
