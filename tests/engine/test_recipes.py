"""What the full-scale recipes do beyond a plain loop, and that earlier runs of them go on."""

import pickle

import pytest
import torch
from helpers import ROOT, result, run, tiny_distiller, tiny_model, write_config
from mmengine.config import Config
from mmengine.runner import Runner
from torch.nn.functional import cross_entropy, normalize, one_hot

from mmhyperface.engine.configs import load_config
from mmhyperface.engine.jobs import build_trainer
from mmhyperface.registry import MODELS

RECIPE = """
_base_ = "mmhyperface::cosface/cosface_r24_8xb128-20e_ms1mv2.py"
model = dict(_delete_=True, **{model})
work_dir = {folder!r}
train_dataloader = dict(
    batch_size=24, num_workers=0, pin_memory=False, dataset=dict(data_root={pack!r})
)
train_cfg = dict(max_epochs=5)
"""
EARLIER = {"optim_wrapper.type": "OptimWrapper", "clip_classifier": True}


@pytest.fixture
def recipe(data, tmp_path):
    def write(head="PartialFCHead"):
        result("pack", data / "train", "--out", pack := tmp_path / "pack")
        model = tiny_model(head=dict(type=head, num_classes=12, m3=0.4))
        text = RECIPE.format(model=model, folder=str(tmp_path / "run"), pack=str(pack))
        (tmp_path / "recipe.py").write_text(text)
        return tmp_path / "recipe.py"

    return write


def test_every_full_scale_recipe_mixes_precision_and_validates():
    paths = [*ROOT.glob("configs/*/*_8xb*.py")]
    assert len(paths) > 20
    for cfg in map(load_config, paths):
        assert "AmpOptimWrapper" in cfg.optim_wrapper.type and cfg.validate_on_bins, cfg.filename


@pytest.mark.parametrize("head", ["PartialFCHead", "MarginHead"])
def test_twenty_steps_equal_a_plain_loop_that_clips_only_the_network(recipe, head):
    runner, batches = build_trainer(load_config(path := recipe(head))), []
    runner.model.init_weights()
    network = MODELS.build(tiny_model(head=None))
    network.load_state_dict(runner.model.state_dict(), strict=False)
    rows, step = torch.nn.Parameter(runner.model.head.weight.clone()), runner.model.train_step
    runner.model.train_step = lambda batch, **o: batches.append(batch) or step(batch, **o)
    runner.train()
    optimizer = torch.optim.SGD([*network.parameters(), rows], 0.1, 0.9, weight_decay=5e-4)
    wanted = []
    for number, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - number / 19)
        labels, cosine = (
            batch["data_samples"]["label"],
            network(batch["inputs"]).mu @ normalize(rows).T,
        )
        (loss := cross_entropy(64 * (cosine - 0.4 * one_hot(labels, 12)), labels)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
        wanted.append(loss.item())
    found = runner.message_hub.get_scalar("train/loss").data[0]
    assert len(wanted) == 20 and found == pytest.approx(wanted, rel=2e-3)
    (other := build_trainer(load_config(path, EARLIER))).train()
    assert other.message_hub.get_scalar("train/loss").data[0] != pytest.approx(wanted, rel=0.05)


def test_a_distillation_logs_its_first_step_at_once_and_its_config_in_the_file(
    trained, data, tmp_path
):
    backbone = dict(type="mmpretrain.ResNet", depth=18, stem_channels=4, base_channels=4)
    model = tiny_distiller(trained.members, backbone=backbone, preprocess=dict(size=32))
    rates = {"optim_wrapper.paramwise_cfg": dict(custom_keys=dict(kappa_head=dict(lr_mult=10.0)))}
    status, _, log = run("train", write_config(tmp_path / "c.py", data, model, **rates))
    assert status == 0 and "Epoch(train)" in log
    assert log.partition("Epoch(train)")[0].count("\n") < 15, log
    stored = next(tmp_path.glob("c/*/*.log")).read_text()
    assert all(part in stored for part in ("System environment", "BEADistiller", "RecognizerHook"))
    assert "paramwise_options" in stored


def test_the_bins_beside_the_pack_are_scored_and_the_best_is_kept(recipe, data, tmp_path):
    status, _, log = run("train", path := recipe(), "--cfg-options", "train_cfg.max_epochs=1")
    assert status == 0 and "holds no .bin" in log
    assert log.partition("Epoch(train)")[0].count("\n") < 15
    assert "param_scheduler" in next(tmp_path.glob("run/*/*.log")).read_text()
    for name, same in dict(easy=[True, False] * 10, mixed=[True, True, False, False] * 5).items():
        keys = [(n % 5, n % 4, (n + n % 2) % 5, n % 4 + 1) for n in range(20)]
        files = [f"p2{p}/{n}.png" for own in keys for p, n in (own[:2], own[2:])]
        content = [(data / "test" / file).read_bytes() for file in files], same
        (tmp_path / f"pack/{name}.bin").write_bytes(pickle.dumps(content))
    (tmp_path / "pack/broken.bin").write_bytes(b"cut")
    runner = build_trainer(load_config(path))
    runner.train()
    easy, mixed, mean = (
        runner.message_hub.get_scalar(f"val/{key}").data[0]
        for key in ("easy/cosine/accuracy", "mixed/cosine/accuracy", "mean_accuracy")
    )
    assert len(mean) == 5 and mean == pytest.approx((easy + mixed) / 2)
    (best,) = tmp_path.glob("run/best_*.pth")
    assert best.name == f"best_mean_accuracy_epoch_{mean.argmax() + 1}.pth"
    result("embed", best, data / "test", "--out", tmp_path / "e.npz")
    assert "Epoch(val)" not in run("train", path, "--no-validate")[2]


def test_a_stage_is_done_again_only_for_what_changes_its_result(recipe, tmp_path):
    (plan := tmp_path / "plan.py").write_text(f"stages = dict(s=dict(config={str(recipe())!r}))")
    result(*(command := ("pipeline", plan, "--work-dir", tmp_path / "out")))
    assert "finished earlier" in run(*command, "--dist-cfg", "timeout=3600")[2]
    assert "finished earlier" not in run(*command, "--amp")[2]


def test_mmengines_own_runner_still_takes_the_schedule_on_a_cpu(data, tmp_path):
    cfg = load_config(write_config(tmp_path / "c.py", data))
    cfg.update(Config.fromfile(ROOT / "configs/_base_/schedules/sgd_20e.py").to_dict())
    cfg.train_cfg.max_epochs = 1
    (runner := Runner.from_cfg(cfg)).train()
    assert runner.iter == 4 and runner.message_hub.get_scalar("train/grad_norm").current() > 0
