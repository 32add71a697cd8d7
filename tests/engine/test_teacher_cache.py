import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from helpers import refusal, result, tiny_distiller, write_config
from processes import distributed

from mmhyperface.engine.configs import load_config
from mmhyperface.engine.jobs import build_trainer


@pytest.fixture
def config(trained, data, tmp_path):
    members = [shutil.copy(path, tmp_path / f"{n}.pth") for n, path in enumerate(trained.members)]
    settings = {
        "model.cache": dict(path=str(tmp_path / "cache"), views=2),
        "model.pull": 0.0,  # The centres are of a cache's first view, or else of clean faces.
        "train_cfg.max_epochs": 3,
        "custom_hooks": [dict(type="EnsembleHook")],
        # Slowly, so that two runs see nearly the same student at every step.
        "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=1e-3),
    }
    return write_config(tmp_path / "c.py", data, tiny_distiller(members), **settings)


def losses(config, **options):
    runner = build_trainer(load_config(config, options))
    runner.train()
    return runner.model, torch.tensor(runner.message_hub.get_scalar("train/loss").data[0])


@pytest.mark.slow
def test_the_cache_gives_the_online_loss_with_no_teacher_in_memory(config, tmp_path):
    _, online = losses(config, **{"model.cache": None})
    model, cached = losses(config)
    assert model.teacher is None
    # The third epoch goes back to the first view, where the online run draws a new one.
    assert (online - cached)[:8].abs().max() < 1e-3 < (online - cached)[8:].abs().max()
    for member in tmp_path.glob("?.pth"):
        member.unlink()
    assert torch.equal(losses(config)[1], cached)


@pytest.mark.slow
def test_caching_resumes_and_is_shared_out_over_processes(config, tmp_path):
    def content():
        return {path.name: path.read_bytes() for path in (tmp_path / "cache").iterdir()}

    done = result("cache", config)
    assert (done["new_shards"], done["bytes"]) == (6, 2 * 96 * (2 * 16 + 8))
    whole = content()
    (tmp_path / "cache/view0_00001.npy").unlink()
    (tmp_path / "cache/view1_00002.npy").write_bytes(whole["view1_00002.npy"][:-9])
    assert result("cache", config)["new_shards"] == 2 and content() == whole
    assert result("cache", config, "--views", 3)["new_shards"] == 3

    shutil.rmtree(tmp_path / "cache")
    distributed(2, "train", config)
    assert content().keys() == whole.keys()
    assert json.loads(content()["cache.json"]) == json.loads(whole["cache.json"])
    assert result("cache", config)["new_shards"] == 0


@pytest.mark.slow
def test_a_cache_from_other_teachers_data_or_augmentations_is_refused(
    config, trained, data, tmp_path
):
    result("cache", config)
    for option, message in {
        f"model.teacher.members=[{trained.members[0]},{trained.student}]": "other teachers",
        "model.teacher.reduce=sum": "another type of teacher or another fusion rule",
        f"train_dataloader.dataset.data_root={data / 'test'}": "other data (96 images",
        "train_dataloader.dataset.pipeline.2.prob=0.51": "other augmentations",
    }.items():
        assert f"cache was made from {message}" in refusal("train", config, "--cfg-options", option)


def test_free_space_is_checked_first(config, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=6000))
    assert "Make room" in refusal("cache", config) and not (tmp_path / "cache").exists()
