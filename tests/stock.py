"""Small configs of mmpretrain's own, with no word of ours, and ways to run its tools."""

import functools
import os
import runpy
import shutil
import sys
from pathlib import Path

import mmengine.config.config
import mmengine.config.utils
import mmpretrain
import torch
from helpers import ROOT
from mmengine.config import Config
from processes import on_ranks

from mmhyperface.compat import mend_retrieval_metrics
from mmhyperface.compat.checkpoints import load_from_disk

EXAMPLES = ROOT / "examples/mmpretrain"
TOOLS = Path(mmpretrain.__file__).with_name(".mim") / "tools"
_SHORT = """
_base_ = "example.py"
train_dataloader = dict(batch_size=12, num_workers=0, persistent_workers=False)
val_dataloader = test_dataloader = dict(train_dataloader)
train_cfg = dict(max_epochs=4, val_interval=4)
default_hooks = dict(checkpoint=dict(interval=2))
randomness = dict(seed=1)
"""
_RESNET = "dict(type='ResNet', depth=18, stem_channels=4, base_channels=4)"
BASES = dict(
    resnet=f"""{_SHORT}
model = dict(backbone={_RESNET}, head=dict(in_channels=32, num_classes=12))
""",
    # With what ViT recipes bring: Mixup, an average of the weights, and a rate for each layer.
    vit=f"""{_SHORT}
arch = dict(embed_dims=24, num_layers=2, num_heads=2, feedforward_channels=24)
model = dict(
    _delete_=True,
    type="ImageClassifier",
    backbone=dict(type="VisionTransformer", arch=arch, img_size=64, patch_size=16),
    head=dict(
        type="VisionTransformerClsHead",
        num_classes=12,
        in_channels=24,
        hidden_dim=20,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
    ),
    train_cfg=dict(augments=dict(type="Mixup", alpha=0.2)),
)
data_preprocessor = dict(num_classes=12)
optim_wrapper = dict(
    _delete_=True,
    optimizer=dict(type="AdamW", lr=0.003, weight_decay=0.05),
    constructor="LearningRateDecayOptimWrapperConstructor",
    paramwise_cfg=dict(layer_decay_rate=0.9),
)
custom_hooks = [dict(type="EMAHook", momentum=0.5, priority="ABOVE_NORMAL")]
""",
    retriever=f"""{_SHORT}
model = dict(
    _delete_=True,
    type="ImageToImageRetriever",
    image_encoder=[{_RESNET}, dict(type="GlobalAveragePooling")],
    head=dict(type="ArcFaceClsHead", num_classes=12, in_channels=32, num_subcenters=2, scale=8),
    prototype=dict(_base_.val_dataloader, num_workers=0),
)
val_evaluator = test_evaluator = dict(_delete_=True, type="RetrievalRecall", topk=1)
custom_hooks = [dict(type="PrepareProtoBeforeValLoopHook")]
""",
)


# What else mmpretrain's recipes do to a model while it trains.
EVENTFUL = """
_base_ = "plain.py"
head = dict(_delete_=True, type="ArcFaceClsHead", num_classes=12, in_channels=32, scale=8)
model = dict(head=head)
data_preprocessor = dict(num_classes=12)
switch = dict(action_epoch=2, loss=dict(type="CrossEntropyLoss", loss_weight=0.0))
custom_hooks = [
    dict(type="ClassNumCheckHook"),
    dict(type="SetAdaptiveMarginsHook"),
    dict(type="PreciseBNHook", num_samples=24),
    dict(type="SwitchRecipeHook", schedule=[switch]),
]
train_cfg = dict(max_epochs=2, val_interval=2)
default_hooks = dict(checkpoint=dict(save_best="auto"))
log_processor = dict(window_size=1)
"""
BY_STEPS = """
_base_ = "plain.py"
train_dataloader = dict(sampler=dict(type="InfiniteSampler"))
train_cfg = dict(_delete_=True, by_epoch=False, max_iters=6, val_interval=6)
param_scheduler = dict(_delete_=True, type="LinearLR", by_epoch=False, end=4)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=6, save_best="auto"))
"""


def lay_out(folder, kind, faces):
    """Put the two add-ons, as they are, beside another base."""
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    (folder / "base.py").rename(folder / "example.py")
    (folder / "base.py").write_text(BASES[kind])
    (folder / "faces").symlink_to(faces)
    return folder


def _remember_answers():
    """A short run spends half its time formatting one config and reading one index, repeatedly."""
    texts, format_code = {}, mmengine.config.config.FormatCode
    mmengine.config.config.FormatCode = lambda text, **options: (
        texts.get(text) or texts.setdefault(text, format_code(text, **options))
    )
    mmengine.config.utils.load = functools.cache(mmengine.config.utils.load)


def _run_tool(folder, name, lines):
    _remember_answers()
    os.chdir(folder)
    for line in lines:
        sys.argv = [name, *map(str, line)]
        runpy.run_path(str(TOOLS / name), run_name="__main__")


def tool(folder, name, *lines, processes=1):
    """Run one of mmpretrain's scripts once for each line of arguments, away from this process."""
    on_ranks(processes, _run_tool, folder, name, lines)


def _train_members(folder):
    mend_retrieval_metrics()  # Or mmpretrain could not validate its own retriever.
    other = "--work-dir", "work_dirs/other", "--cfg-options", "randomness.seed=2"
    # MMEngine names a run by its config and its second, and two of one name would share a log.
    other += ("experiment_name=other",)
    _run_tool(folder, "train.py", [["base.py"], ["base.py", *other]])


def train_members(folder):
    """Leave ``base.pth``, ``a.pth`` and ``b.pth``; the last has another seed."""
    on_ranks(1, _train_members, folder)
    for name, run in dict(base="base", a="base", b="other").items():
        shutil.copy(folder / f"work_dirs/{run}/epoch_4.pth", folder / f"{name}.pth")
    return folder


def stock_features(config, checkpoint, images):
    """What mmpretrain itself hands to the last layer for some files, with nothing of ours."""
    from mmengine.dataset import Compose, default_collate
    from mmpretrain.registry import TRANSFORMS

    cfg = Config.fromfile(str(config))
    model = mmpretrain.get_model(cfg)
    model.load_state_dict(load_from_disk(str(checkpoint), "cpu")["state_dict"], strict=False)
    with TRANSFORMS.switch_scope_and_registry("mmpretrain"):
        pipeline = Compose(cfg.test_dataloader.dataset.pipeline)
    batch = default_collate([pipeline(dict(img_path=str(image))) for image in images])
    with torch.no_grad():
        return model.head.pre_logits(model.extract_feat(model.data_preprocessor(batch)["inputs"]))
