_base_ = [
    "../_base_/models/iresnet.py",
    "../_base_/datasets/ms1mv2.py",
    "../_base_/schedules/sgd_20e.py",
    "../_base_/default_runtime.py",
]

model = dict(head=dict(num_classes=_base_.num_classes, m1=1.35))
