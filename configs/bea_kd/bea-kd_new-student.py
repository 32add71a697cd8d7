# What `mmhyperface distil` runs for a student that starts from nothing. No labels are needed.
_base_ = "../_base_/default_runtime.py"

data_root = "data/faces"
model = dict(
    type="mmhyperface.BEADistiller",
    student=dict(
        type="FaceRecognizer",
        backbone=dict(type="MobileFaceNet"),
        neck=dict(type="GDCNeck", out_channels=512),
        kappa_head=dict(type="RvMFHead", channels=32, use_norm=True),
    ),
    teacher=dict(type="BEATeacher", members=["a.onnx", "b.onnx"], weights="auto"),
    cache=dict(path="work_dirs/teacher_cache", clean=True),
)
train_dataloader = dict(
    batch_size=128,
    num_workers=4,
    drop_last=True,
    dataset=dict(
        type="mmhyperface.FaceDataset",
        data_root=data_root,
        pipeline=[
            dict(type="RandomMirror"),
            dict(type="RandomWarp", degrees=4.0, scale=0.04, shift=2.0),
            dict(type="RandomLighting", prob=0.5),
            dict(type="RandomDegrade", prob=0.4, kinds="fitted"),
        ],
    ),
    sampler=dict(type="UnsureSampler"),
)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.01))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.04, end=100, by_epoch=False),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=128)
train_cfg = dict(by_epoch=True, max_epochs=20)
# A member that lies far from the others gets a low weight, so no angle is too wide.
custom_hooks = [dict(type="EnsembleHook", max_degrees=180.0, images=32)]
