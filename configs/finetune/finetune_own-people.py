# Fine-tune model_path on the people in data_root. A fifth of them are held out, to judge it by.
_base_ = "../_base_/default_runtime.py"

data_root = "data/faces"
model = dict(
    type="mmhyperface.TunedRecognizer",
    model_path="model.pth",
    head=dict(type="MarginHead", num_classes=None, scale=32.0, m3=0.35),
    frozen_share=0.02,
)
train_dataloader = dict(
    batch_size=32,
    num_workers=2,
    drop_last=True,
    dataset=dict(
        type="mmhyperface.SplitFaceDataset",
        data_root=data_root,
        held_out_share=0.2,
        pipeline=[
            dict(type="RandomMirror"),
            dict(type="RandomWarp", degrees=4.0, scale=0.04, shift=2.0),
            dict(type="RandomLighting", prob=0.5),
            dict(type="RandomDegrade", prob=0.3),
        ],
    ),
    sampler=dict(type="FaceSampler"),
)
# Adafactor's rate is a share of each layer's own weights, so one value suits any network.
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="TorchAdafactor", lr=2e-3))
param_scheduler = dict(type="mmhyperface.OneCycleLR", pct_start=0.15, by_epoch=False)
train_cfg = dict(by_epoch=True, max_epochs=2)
auto_scale_lr = dict(base_batch_size=32)
custom_hooks = [dict(type="AnchorHook", share=0.6), dict(type="TuningHook")]
