_base_ = [
    "../_base_/models/iresnet.py",
    "../_base_/datasets/webface12m.py",
    "../_base_/schedules/sgd_20e.py",
    "../_base_/default_runtime.py",
]

model = dict(
    backbone=dict(_delete_=True, type="mmpretrain.ResNet", depth=34),
    head=dict(num_classes=_base_.num_classes, sample_rate=0.2, m3=0.4),
)
