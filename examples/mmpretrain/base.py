# A ResNet-18 classifier on `faces`, which has one folder a person.
_base_ = ["mmpretrain::_base_/models/resnet18.py", "mmpretrain::_base_/default_runtime.py"]

model = dict(head=dict(num_classes=1000, topk=(1,)))  # At least as many as there are people.
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="RandomResizedCrop", scale=64, crop_ratio_range=(0.5, 1.0)),
    dict(type="RandomFlip", prob=0.5, direction="horizontal"),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=72, edge="short"),
    dict(type="CenterCrop", crop_size=64),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    batch_size=32,
    num_workers=1,
    dataset=dict(type="CustomDataset", data_root="faces", pipeline=train_pipeline),
    sampler=dict(type="DefaultSampler", shuffle=True),
)
# These are the training images. Point this at others of the same people, if you have any.
val_dataloader = dict(
    batch_size=32,
    num_workers=1,
    dataset=dict(type="CustomDataset", data_root="faces", pipeline=test_pipeline),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
val_evaluator = dict(type="Accuracy", topk=(1,))
val_cfg = dict()
test_dataloader, test_evaluator, test_cfg = val_dataloader, val_evaluator, val_cfg

optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=5e-4))
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=True, convert_to_iter_based=True)
train_cfg = dict(by_epoch=True, max_epochs=10, val_interval=5)
default_hooks = dict(checkpoint=dict(interval=5))
