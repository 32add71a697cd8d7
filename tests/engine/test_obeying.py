"""A run does what its config says, or refuses it."""

import math
import shutil

import pytest
import torch
from helpers import ROOT, SGD, refusal, result, tiny_model, train, weights, write_config
from mmengine.optim import OneCycleLR
from stock import tool

from mmhyperface.apis import load_model
from mmhyperface.engine.configs import datasets_in, load_config
from mmhyperface.engine.jobs import build_trainer
from mmhyperface.engine.pipeline import Pipeline
from mmhyperface.errors import InputError, InputWarning

ARCFACE = "mmhyperface::arcface/arcface_r24_8xb128-20e_ms1mv2.py"
PLAIN = "mmhyperface::cosface/cosface_plainnet_lfw.py"
SHARDED = tiny_model(head=dict(type="PartialFCHead", num_classes=12, scale=16.0))
PARAMWISE = {"optim_wrapper.paramwise_cfg": dict(custom_keys=dict(neck=dict(lr_mult=0.5)))}


def rates(checkpoint):
    return torch.load(checkpoint)["message_hub"]["log_scalars"]["train/base_lr"][0].tolist()


def test_a_resumed_run_follows_the_schedule_that_it_is_given(data, tmp_path):
    poly = dict(type="PolyLR", eta_min=0.001, by_epoch=False)
    first = train(tmp_path / "c.py", data, SHARDED, param_scheduler=poly, **SGD, **PARAMWISE)

    def resumed(*options):
        flags = "--resume", first, "--work-dir", tmp_path / "on", "--cfg-options"
        return "train", tmp_path / "c.py", *flags, "train_cfg.max_epochs=2", *options

    changes = (f"optim_wrapper.optimizer.{o}" for o in ("lr=0.008", "momentum=0.5", "dampening=1"))
    last = result(*resumed(*changes, "optim_wrapper.optimizer.weight_decay=0.25"))["checkpoint"]
    wanted = [0.001 + 0.007 * (1 - step / 7) for step in range(4, 8)]
    assert rates(last)[4:] == pytest.approx(wanted)
    # Fully dampened, the old momentum only decays, and it alone moves the weights and the rows.
    moved = sum(rate * 0.5**step for step, rate in enumerate(wanted, 1))
    saved, ended = torch.load(first), torch.load(last)
    rows = saved["state_dict"]["head.weight"] - moved * saved["head_optimizer"]["momentum_buffer"]
    torch.testing.assert_close(ended["state_dict"]["head.weight"], rows)
    groups = ended["optimizer"]["param_groups"]
    assert {(group["momentum"], group["weight_decay"]) for group in groups} == {(0.5, 0.25)}

    steps = "_delete_=True", "type=MultiStepLR", "milestones=[1]"
    last = result(*resumed(*(f"param_scheduler.{own}" for own in steps)))["checkpoint"]
    assert rates(last)[4:] == pytest.approx([0.002] * 4)
    assert "another optimiser" in refusal(*resumed("optim_wrapper.optimizer.type=RMSprop"))


def test_a_longer_run_keeps_the_cuts_that_a_plateau_has_brought(data, tmp_path):
    cfg = load_config(write_config(tmp_path / "c.py", data, **SGD))
    cfg.update(
        val_dataloader=cfg.test_dataloader, val_evaluator=dict(type="BinsMetric"), val_cfg={}
    )
    cfg.train_cfg.max_epochs, cfg.train_dataloader.sampler.epoch_size = 3, 24
    never = dict(monitor="cosine/accuracy", rule="less", threshold=1.0, threshold_rule="abs")
    cfg.param_scheduler = dict(type="ReduceOnPlateauLR", patience=0, **never)
    build_trainer(cfg).train()
    cfg.resume, cfg.train_cfg.max_epochs = True, 4
    (runner := build_trainer(cfg)).train()
    found = runner.message_hub.get_scalar("train/lr").data[0]
    assert found == pytest.approx([0.02, 0.02, 0.002, 0.002])


def scheduled(data, folder, schedule, **options):
    """Return each step's rate, of the first weight and of sharded rows, without training."""
    settings = load_config(schedule).to_dict()
    settings["optim_wrapper"]["optimizer"]["_delete_"] = True
    config = write_config(folder / "c.py", data, **settings, **PARAMWISE)
    runner, found = build_trainer(load_config(config, options)), []
    assert runner.train_loop.max_iters
    wrapper = runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.scale_lr(wrapper, runner.auto_scale_lr)
    (scheduler,) = runner.build_param_scheduler(runner.param_schedulers)
    for _ in range(runner.max_epochs if scheduler.by_epoch else runner.max_iters):
        found.append([wrapper.param_groups[n]["lr"] for n in (0, -1)])
        wrapper.step()
        scheduler.step()
    return torch.tensor(found, dtype=torch.float64)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/_base_/schedules/*.py")), ids=lambda path: path.stem
)
def test_the_rate_and_its_scaling_act_under_every_shipped_schedule(path, data, tmp_path):
    own = load_config(path)
    options = {"optim_wrapper.optimizer.lr": 7e-4, "auto_scale_lr.enable": True}
    peaks = scheduled(data, tmp_path, path, **options).amax(0).tolist()
    assert peaks == pytest.approx([7e-4 * 24 / own.auto_scale_lr.base_batch_size] * 2)


def test_a_cycle_with_its_own_peak_is_mmengines(data, tmp_path):
    cycle = ROOT / "configs/_base_/schedules/adamw_one-cycle.py"
    found = scheduled(data, tmp_path, cycle, **{"param_scheduler.eta_max": 0.5})
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = OneCycleLR(optimizer, eta_max=0.5, pct_start=0.15, end=120, by_epoch=False)
    for rate in found[:, 0].tolist():
        assert math.isclose(rate, optimizer.param_groups[0]["lr"])
        optimizer.step()
        theirs.step()
    config = write_config(tmp_path / "c.py", data, param_scheduler=dict(eta_max=0.5))
    for flag in ("--auto-scale-lr", "--cfg-options=optim_wrapper.optimizer.lr=0.1"):
        scale = "--cfg-options", "auto_scale_lr.base_batch_size=8"
        assert "from param_scheduler.eta_max" in refusal("train", config, *scale, flag)


def test_an_override_that_nothing_reads_is_refused_with_the_right_key(data, tmp_path):
    for key, meant in {
        "lr": "optim_wrapper.optimizer.lr",
        "learning_rate": "optim_wrapper.optimizer.lr",
        "optimizer.lr": "optim_wrapper.optimizer.lr",
        "epochs": "train_cfg.max_epochs",
        "batch_size": "train_dataloader.batch_size",
        "seed": "randomness.seed",
        "num_classes": "model.head.num_classes",
        "data_dir": "data_root",
        "train_pipeline.0.type": "train_dataloader.dataset.pipeline.0.type",
        "env_cfg.cudnn_benchmarks": "env_cfg.cudnn_benchmark",
        "auto_scale_lr.enabled": "auto_scale_lr.enable",
        "default_hooks.chekpoint.interval": "default_hooks.checkpoint.interval",
        "default_hooks.checkpoint.max_keep": "default_hooks.checkpoint.max_keep_ckpts",
        "train_dataloader.dataset.pipeline.9.type": "train_dataloader.dataset.pipeline.0.type",
    }.items():
        with pytest.raises(InputError, match=rf"reads {key}.* Did you mean (\S+ or )*{meant}[ ?]"):
            load_config(ARCFACE, {key: 1})
    config = write_config(tmp_path / "c.py", data)
    for option, meant in {
        "train_cfg.epochs=2": "Did you mean train_cfg.max_epochs",
        "optim_wrapper.lr=0.1": "optim_wrapper.lr and as optim_wrapper.optimizer.lr",
        "data_root=faces": "Did you mean train_dataloader.dataset.data_root",
    }.items():
        assert meant in refusal("train", config, "--cfg-options", option)
    hook = {"default_hooks.ema": dict(type="EMAHook"), "compile": True}
    assert load_config(config, hook).default_hooks.ema.type == "EMAHook"
    config = write_config(tmp_path / "c.py", data, mine=1, custom_imports=dict(imports=["math"]))
    assert load_config(config, dict(mine=2)).mine == 2


def test_a_childs_roots_move_the_data_that_it_inherits(tmp_path):
    def places(text, base=ARCFACE, **options):
        (child := tmp_path / f"child{len(base)}.py").write_text(f"_base_ = {base!r}\n{text}")
        cfg = load_config(child, options)
        return [*(own["data_root"] for own in datasets_in(cfg)), cfg.test_evaluator.get("pairs")]

    assert places("data_root = 'mine'") == ["mine", "data/lfw", "data/lfw/pairs.txt"]
    swapped = "data_root, test_root = 'data/lfw', 'data/lfw/held/'"
    assert places(swapped) == ["data/lfw", "data/lfw/held/", "data/lfw/held/pairs.txt"]
    assert places("", f"child{len(ARCFACE)}.py", test_root="t") == ["data/lfw", "t", "t/pairs.txt"]
    own = "data_root = 'mine'\nval_dataloader = dict(dataset=dict(data_root='other'))"
    assert places(own, PLAIN) == ["mine", "other", "mine", None]


def test_a_pipelines_root_and_options_reach_its_stages_or_are_refused(data, tmp_path):
    (plan := tmp_path / "plan.py").write_text(
        f"data_root = 'lfw'\nstages = dict(first=dict(config={PLAIN!r}))\n"
        "tempering = dict(type='FaceDataset', data_root='lfw/others')"
    )
    (child := tmp_path / "child.py").write_text("_base_ = 'plan.py'\ndata_root = 'mine'")
    for path, options, root in (
        (plan, {}, "lfw"),
        (child, {}, "mine"),
        (child, dict(data_root="x"), "x"),
    ):
        pipeline = Pipeline(path, options={**options, "tempering.ann_file": "list.txt"})
        assert {own["data_root"] for own in datasets_in(pipeline.read()[0]["first"])} == {root}
        assert pipeline.plan["tempering"] == dict(
            type="FaceDataset", data_root=f"{root}/others", ann_file="list.txt"
        )
    for key, words in {
        "frist.train_cfg.max_epochs": "no stage frist. Did you mean first",
        "first.max_epochs": "Did you mean train_cfg.max_epochs",
        "first.test_root": "reads test_root",
        "test_root": "test_root moves no data",
    }.items():
        with pytest.raises(InputError, match=words):
            Pipeline(plan, options={key: 1}).read()
    write_config(tmp_path / "c.py", data)
    plan.write_text("data_root = 'lfw'\nstages = dict(first=dict(config='c.py'))")
    with pytest.warns(InputWarning, match="data_root moves no data"):
        Pipeline(plan).read()


IMPORTING = """
from mmcv.transforms import LoadImageFromFile, Resize
from mmengine.dataset import DefaultSampler
from mmpretrain.datasets import CustomDataset, PackInputs
from mmpretrain.models import GlobalAveragePooling, ImageClassifier, LinearClsHead, ResNet
from torch.optim import SGD

default_scope, default_hooks = None, dict()
model = dict(
    type=ImageClassifier,
    backbone=dict(type=ResNet, depth=18, stem_channels=2, base_channels=2),
    neck=dict(type=GlobalAveragePooling),
    head=dict(type=LinearClsHead, num_classes=12, in_channels=16),
)
data_preprocessor = dict(mean=[127.5] * 3, std=[64.0] * 3, to_rgb=True)
steps = [dict(type=LoadImageFromFile), dict(type=Resize, scale=(32, 32)), dict(type=PackInputs)]
train_dataloader = dict(
    batch_size=48,
    persistent_workers=False,
    dataset=dict(type=CustomDataset, data_root="faces", pipeline=steps),
    sampler=dict(type=DefaultSampler, shuffle=True),
)
optim_wrapper = dict(optimizer=dict(type=SGD, lr=0.02))
train_cfg = dict(by_epoch=True, max_epochs=1)
"""


@pytest.mark.slow
def test_a_base_that_imports_its_classes_gains_kappa_and_a_student(data, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/mmpretrain", tmp_path, dirs_exist_ok=True))
    (tmp_path / "base.py").write_text(IMPORTING)
    (tmp_path / "faces").symlink_to(data / "train")
    assert "with read_base()" in refusal("train", "kappa.py")
    base, sure = (f"work_dirs/{name}/epoch_1.pth" for name in ("base", "kappa_importing"))
    kappa = "kappa_importing.py", "--cfg-options", f"load_from={base}"
    tool(tmp_path, "train.py", ["base.py"], kappa)
    teacher = "--cfg-options", f"model.teacher.members=[{sure}]"
    student = result("train", "distil_importing.py", *teacher)["checkpoint"]
    for model in map(load_model, (sure, student)):
        assert model.has_kappa and model.space_id == load_model(base).space_id
        assert (model.preprocess.size, model.preprocess.settings["std"][0]) == ((32, 32), 64)
    assert not torch.equal(*(weights(own)["backbone.conv1.weight"] for own in (sure, student)))
