"""MMEngine's own Runner and hooks, with our models."""

import pytest
import torch
from helpers import (
    KAPPA,
    SGD,
    random_images,
    result,
    tiny_distiller,
    tiny_model,
    train,
    weights,
    write_config,
)
from mmengine.runner import Runner
from processes import distributed, on_ranks

from mmhyperface.apis import load_model
from mmhyperface.engine.configs import load_config
from mmhyperface.models.base import recognizer_of

EMA = dict(custom_hooks=[dict(type="EMAHook", momentum=0.3)])


def run_stock(config, **options):
    runner = Runner.from_cfg(load_config(config, dict(options, experiment_name=str(config))))
    runner.train()
    return runner


@pytest.mark.slow
def test_a_distiller_saves_its_average_and_resumes_it_exactly(data, trained, tmp_path):
    model, settings = tiny_distiller(trained.members), {"train_cfg.max_epochs": 2}
    settings["param_scheduler"] = dict(type="OneCycleLR", by_epoch=False)
    whole = train(tmp_path / "whole.py", data, model, "--resume", **settings, **EMA)
    flags = "--resume", whole.with_name("epoch_1.pth")
    resumed = train(tmp_path / "resumed.py", data, model, *flags, **settings, **EMA)
    assert not resumed.with_name("epoch_1.pth").exists()
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)

    # The average, worked out from the weights after each step of a run without the hook.
    every = {"default_hooks.checkpoint": dict(by_epoch=False, max_keep_ckpts=-1)}
    steps = train(tmp_path / "steps.py", data, model, **settings, **every).parent
    average, *rest = (weights(steps / f"iter_{n}.pth")["neck.fc.weight"] for n in range(1, 9))
    for later in rest:
        average = average.lerp(later, 0.3)
    torch.testing.assert_close(load_model(whole).neck.fc.weight, average)


@pytest.mark.parametrize("distil", [False, True])
def test_a_checkpoint_saved_without_our_hook_loads_and_resumes(distil, data, trained, tmp_path):
    model = tiny_distiller(trained.members) if distil else tiny_model(kappa_head=KAPPA, joint=True)
    cycle = dict(type="OneCycleLR", eta_max=0.01, by_epoch=False)
    settings = {"default_hooks": dict(_delete_=True), "train_cfg.max_epochs": 2}
    config = write_config(tmp_path / "run.py", data, model, param_scheduler=cycle, **settings)
    own, images = recognizer_of(run_stock(config).model).eval(), random_images(3)
    loaded = load_model(tmp_path / "run/epoch_2.pth")
    torch.testing.assert_close(loaded(images), own(images))
    assert loaded.identity() == own.identity()
    start = dict(resume=True, load_from=str(tmp_path / "run/epoch_1.pth"))
    assert run_stock(config, **start).iter == 8
    assert result("train", config, "--resume", start["load_from"])["checkpoint"].endswith("2.pth")


def _train_on_two(config):
    run_stock(config, launcher="pytorch")


def test_partial_fc_trains_on_two_processes_as_in_our_runner(data, tmp_path):
    model = tiny_model(head=dict(tiny_model()["head"], type="PartialFCHead"))
    ours = distributed(2, "train", write_config(tmp_path / "ours.py", data, model, **SGD))[0]
    wrapper = {"optim_wrapper.type": "ShardedOptimWrapper"}
    on_ranks(2, _train_on_two, write_config(tmp_path / "stock.py", data, model, **SGD, **wrapper))
    torch.testing.assert_close(weights(tmp_path / "stock/epoch_1.pth"), weights(ours["checkpoint"]))


def test_keeping_one_checkpoint_is_warned_of_and_obeyed(data, tmp_path):
    settings = {"default_hooks.checkpoint.max_keep_ckpts": 1, "train_cfg.max_epochs": 3}
    last = train(tmp_path / "run.py", data, **settings)
    assert list(last.parent.glob("*.pth")) == [last]
    assert "With max_keep_ckpts=1" in next(last.parent.glob("*/*.log")).read_text()
