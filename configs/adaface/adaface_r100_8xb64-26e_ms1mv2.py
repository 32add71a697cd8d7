_base_ = [
    "../_base_/models/iresnet.py",
    "../_base_/datasets/ms1mv2.py",
    "../_base_/default_runtime.py",
]

model = dict(
    neck=dict(dropout=0.4),
    head=dict(num_classes=_base_.num_classes, margin=dict(type="AdaFaceMargin", m=0.4, h=0.333)),
)
# The margin adapts to poor images, so some must be poor.
_base_.train_dataloader.dataset.pipeline.append(dict(type="RandomDegrade", prob=0.4))
train_dataloader = dict(batch_size=64)

optim_wrapper = dict(
    type="mmhyperface.GpuAmpOptimWrapper",
    optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(norm_decay_mult=0.0),
)
param_scheduler = dict(type="MultiStepLR", milestones=[12, 20, 24], gamma=0.1, by_epoch=True)
train_cfg = dict(by_epoch=True, max_epochs=26)
auto_scale_lr = dict(base_batch_size=512)
