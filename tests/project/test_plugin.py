import pytest
import torch
from helpers import refusal, result
from processes import on_ranks

from mmhyperface.apis import load_model

DOWNSTREAM = """
_base_ = "mmhyperface::cosface/cosface_plainnet_lfw.py"
custom_imports = dict(imports=["my_parts"])
model = dict(backbone=dict(_delete_=True, type="Patches", channels=6))
train_dataloader = dict(batch_size=24, dataset=dict(ann_file=None))
train_cfg = dict(max_epochs=1)
"""
PARTS = """
import torch
from mmhyperface.registry import MODELS

@MODELS.register_module()
class Patches(torch.nn.Conv2d):
    def __init__(self, channels):
        super().__init__(3, channels, 8, 8)
"""


@pytest.mark.slow
def test_a_downstream_project_inherits_a_config_and_swaps_a_part(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(DOWNSTREAM)
    (tmp_path / "my_parts.py").write_text(PARTS)
    train = ["train", "mine.py", "--no-validate", "--cfg-options", f"data_root={data / 'train'}"]
    embed = ["embed", "work_dirs/mine/epoch_1.pth", str(data / "test"), "--out", "e.npz"]
    on_ranks(1, result, *train)
    assert "Patches" in on_ranks(1, refusal, *embed)
    assert on_ranks(1, result, *embed, "--custom-imports", "my_parts")["images"] == 25


KAPPA = """
_base_ = [
    "mmpretrain::_base_/models/{base}",
    "mmhyperface::_base_/datasets/pack.py",
    "mmhyperface::_base_/schedules/adamw_one-cycle.py",
    "mmhyperface::_base_/default_runtime.py",
]
model = dict(
    _delete_=True,
    type="FaceRecognizer",
    backbone=dict(_base_.model.backbone, _scope_="mmpretrain", {small}),
    preprocess=dict(size=32),
    head=dict(type="MarginHead", num_classes=None, m3=0.35),
    kappa_head=dict(type="RvMFHead", channels=8),
    joint=True,
)
"""
DISTIL = """
_base_ = "kappa.py"
teacher = dict(type="BEATeacher", members=["work_dirs/kappa/epoch_1.pth"])
student = dict(_base_.model, head=None)
model = dict(_delete_=True, type="BEADistiller", student=student, teacher=teacher)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "small"),
    [
        ("resnet18.py", "base_channels=4, stem_channels=4"),
        ("mobilenet_v2_1x.py", "widen_factor=0.25"),
        ("convnext/convnext-tiny.py", "arch=dict(depths=[1] * 4, channels=[16] * 4)"),
        (
            "swin_transformer/tiny_224.py",
            "arch=dict(embed_dims=8, depths=[2] * 4, num_heads=[1] * 4), pad_small_map=True",
        ),
        (
            "vit-base-p16.py",
            "arch=dict(embed_dims=16, num_layers=1, num_heads=2, feedforward_channels=16)",
        ),
    ],
)
def test_an_mmpretrain_model_gains_kappa_and_distillation(data, tmp_path, monkeypatch, base, small):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kappa.py").write_text(KAPPA.format(base=base, small=small))
    (tmp_path / "distil.py").write_text(DISTIL)
    loader = "train_dataloader.batch_size=12", "train_dataloader.num_workers=0"
    options = "--cfg-options", f"data_root={data / 'test'}", "train_cfg.max_epochs=1", *loader
    teacher, student = (
        load_model(result("train", name, *options)["checkpoint"])
        for name in ("kappa.py", "distil.py")
    )
    assert (
        student.space_id == teacher.space_id and "mmpretrain" in type(student.backbone).__module__
    )
    assert student(torch.zeros(1, 3, 112, 112)).kappa.isfinite().all()
