import json
import os

import pytest
import torch
from helpers import KAPPA, result, script, tiny_distiller, tiny_model, train, weights, write_config
from layouts import mock_slurm
from processes import distributed, forked_script, on_ranks

from mmhyperface.compat.distributed import leave_group

# Stands in for BatchNorm, whose statistics depend on how a batch is split.
FIXED_NORM = """
import torch
from torch.nn.modules.batchnorm import _BatchNorm
_BatchNorm.train = lambda self, mode=True: torch.nn.Module.train(self, False)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["margin", "distil"])
def test_a_step_on_two_processes_equals_that_step_on_one(
    trained, data, tmp_path, monkeypatch, stage
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "fixed_norm.py").write_text(FIXED_NORM)
    model = (
        tiny_model(kappa_head=KAPPA, joint=True)
        if stage == "margin"
        else tiny_distiller(trained.members)
    )
    settings = {
        "custom_imports": dict(imports=["fixed_norm"]),
        "train_dataloader.sampler.epoch_size": 24,
        "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.1),
    }
    states = []
    for processes in (1, 2):
        config = write_config(tmp_path / f"on{processes}.py", data, model, **settings)
        batch = f"train_dataloader.batch_size={24 // processes}"
        done, _ = distributed(processes, "train", config, "--cfg-options", batch)
        states.append(weights(done["checkpoint"]))
    # Only the order of the float32 sums differs.
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)
    settings.pop("custom_imports")
    settings["optim_wrapper.optimizer"]["lr"] = 0.0
    start = weights(train(tmp_path / "start.py", data, model, **settings))
    for key in ("backbone.0.weight", "kappa_head.log_kappa.weight"):
        assert (states[0][key] - start[key]).abs().max() > 1e-3


def test_figures_are_identical_on_one_two_and_three_processes(trained, data, tmp_path):
    damage = {
        "test_dataloader.dataset.pipeline": [dict(type="RandomDegrade")],
        "test_dataloader.dataset.view": 0,
    }
    config = write_config(tmp_path / "c.py", data, **damage)
    alone = result("test", config, trained.student)
    assert 0 < alone["mls/eer"] < 0.5
    for processes in (2, 3):
        assert distributed(processes, "test", config, trained.student)[0] == alone


def join_and_leave(folder):
    for turn in range(12):
        store, rank = f"file://{folder}/{turn}", int(os.environ["RANK"])
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
        for _ in range(3):
            torch.distributed.all_reduce(torch.ones(8))
        leave_group()
    return torch.distributed.is_initialized()


@pytest.mark.slow
def test_processes_leave_their_group_without_a_deadlock(tmp_path):
    assert on_ranks(2, join_and_leave, tmp_path) is False


@pytest.mark.slow
def test_the_slurm_scripts_train_and_test_under_a_mock_of_slurm(data, tmp_path):
    cluster = mock_slurm(tmp_path)
    config, folder = write_config(tmp_path / "c.py", data), tmp_path / "a b"
    forked_script("slurm_train.sh", "cpu", "job", config, folder, "--amp", **cluster)
    assert "--partition=cpu --job-name=job --ntasks=2" in (tmp_path / "arguments").read_text()
    assert torch.load(folder / "epoch_1.pth", weights_only=True)["meta"]["iter"] == 2
    printed = forked_script(
        "slurm_test.sh", "cpu", "job", config, folder / "epoch_1.pth", "--json", **cluster
    )
    assert json.loads(printed) == result("test", config, folder / "epoch_1.pth")


def test_a_script_without_its_arguments_shows_its_usage():
    done = script("dist_train.sh", "config.py", check=False)
    assert done.returncode == 2 and "CONFIG PROCESSES" in done.stderr
