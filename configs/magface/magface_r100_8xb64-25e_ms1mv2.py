_base_ = [
    "../_base_/models/iresnet.py",
    "../_base_/datasets/ms1mv2.py",
    "../_base_/default_runtime.py",
]

model = dict(
    neck=dict(dropout=0.4, learn_scale=True),
    head=dict(num_classes=_base_.num_classes, margin=dict(type="MagFaceMargin")),
)
train_dataloader = dict(batch_size=64)

optim_wrapper = dict(
    type="mmhyperface.GpuAmpOptimWrapper",
    optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4),
)
param_scheduler = dict(type="MultiStepLR", milestones=[10, 18, 22], gamma=0.1, by_epoch=True)
train_cfg = dict(by_epoch=True, max_epochs=25)
auto_scale_lr = dict(base_batch_size=512)
