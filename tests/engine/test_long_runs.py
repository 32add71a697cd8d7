import os
import signal

import pytest
import torch
from helpers import result, run, tiny_model, train, weights, write_config
from processes import distributed, fork_server

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.engine import FaceTrainLoop
from mmhyperface.engine.hooks import recognizer
from mmhyperface.models.storage import load_recognizer

LONG = {
    "train_cfg.max_epochs": 2,
    "train_dataloader.batch_size": 7,
    "model.neck.dropout": 0.3,
    "model.head": dict(type="PartialFCHead", num_classes=400, sample_rate=0.3),
    "optim_wrapper.accumulative_counts": 2,
    "optim_wrapper.clip_grad": dict(max_norm=1.0),
    "param_scheduler": [
        dict(type="PolyLR", eta_min=1e-4, by_epoch=False),
        dict(type="MultiStepLR", milestones=[1]),
    ],
    "default_hooks.checkpoint": dict(by_epoch=False, interval=2, max_keep_ckpts=-1),
}


def train_until_killed(config):
    def run_iter(loop, *batch, step=FaceTrainLoop.run_iter):
        if loop.iter == 17:
            os.kill(os.getpid(), signal.SIGKILL)
        step(loop, *batch)

    FaceTrainLoop.run_iter = run_iter
    run("train", config)


@pytest.mark.slow
def test_a_killed_run_resumes_in_mid_epoch_and_ends_exactly_as_an_unbroken_one(
    data, tmp_path, monkeypatch
):
    unbroken = train(tmp_path / "unbroken.py", data, **LONG)
    config = write_config(tmp_path / "killed.py", data, **LONG)
    (process := fork_server().Process(target=train_until_killed, args=(config,))).start()
    process.join(200)
    assert process.exitcode == -signal.SIGKILL

    decoded, read = [], FaceSet.read
    monkeypatch.setattr(
        FaceSet, "read", lambda self, index: decoded.append(index) or read(self, index)
    )
    resumed = result("train", config, "--resume")["checkpoint"]
    assert len(decoded) == (24 - 16) * 7
    torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)


@pytest.mark.slow
def test_the_same_holds_on_three_processes(data, tmp_path):
    config, ends = write_config(tmp_path / "c.py", data, sync_bn="torch", **LONG), []
    for flags in ([], ["--resume", tmp_path / "c/iter_2.pth", "--work-dir", tmp_path / "again"]):
        done, log = distributed(3, "train", config, *flags)
        ends.append(weights(done["checkpoint"]))
    assert "SyncBN needs GPUs" in log
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_the_log_keeps_its_latest_values_unless_a_statistic_needs_all(data, tmp_path, monkeypatch):
    def losses(name, **processor):
        settings = {"train_dataloader.batch_size": 8, "log_processor": processor}
        checkpoint = torch.load(train(tmp_path / name, data, **settings), weights_only=True)
        return checkpoint["message_hub"]["log_scalars"]["train/loss"][0].tolist()

    monkeypatch.setattr(recognizer, "KEPT_VALUES", 3)
    overall = dict(data_src="loss", log_name="mean", method_name="mean", window_size="global")
    whole = losses("whole.py", window_size=2, custom_cfg=[overall])
    assert len(whole) > 5
    assert losses("short.py", window_size=2) == whole[-3:]
    assert losses("wide.py", window_size=5) == whole[-5:]


@pytest.mark.parametrize(
    ("interval", "message"), [(1, "weights are not finite"), (9, "for 20 steps")]
)
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(data, tmp_path, interval, message):
    settings = {"train_dataloader.batch_size": 8, "default_hooks.checkpoint.max_keep_ckpts": 1}
    good = train(tmp_path / "c.py", data, **settings)
    blow_up = [
        "train_cfg.max_epochs=9",
        f"default_hooks.checkpoint.interval={interval}",
        "model.head.scale=inf",
    ]
    status, _, log = run("train", tmp_path / "c.py", "--resume", "--cfg-options", *blow_up)
    assert status == 1 and message in log.splitlines()[-1]
    assert (tmp_path / "c/last_checkpoint").read_text() == str(good)
    assert all(value.isfinite().all() for value in load_recognizer(good).state_dict().values())


@pytest.mark.slow
def test_precision_and_compilation_are_set_by_config(data, tmp_path):
    def losses(name, *flags, **settings):
        model = tiny_model(head=dict(type="PartialFCHead", num_classes=12, scale=16.0))
        settings["train_dataloader.sampler.epoch_size"] = 48
        checkpoint = torch.load(train(tmp_path / f"{name}.py", data, model, *flags, **settings))
        return checkpoint["message_hub"]["log_scalars"]["train/loss"][0]

    plain, half = losses("plain"), dict(dtype="float16", loss_scale=dict(init_scale=64.0))
    # bfloat16 keeps 8 bits, and Adam magnifies the rest. Compiling only reorders float32 sums.
    for mixed in (losses("bf16", "--amp"), losses("fp16", "--amp", optim_wrapper=half)):
        torch.testing.assert_close(mixed, plain, rtol=0.1, atol=0)
        assert not torch.equal(mixed, plain)
    compiled = losses("compiled", compile=dict(backend="eager"))
    torch.testing.assert_close(compiled, plain, rtol=1e-4, atol=0)
    assert 'has been "compiled"' in next(tmp_path.glob("compiled/*/*.log")).read_text()
