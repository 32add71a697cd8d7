# Five convolutions on the middle 96×96 of a crop, shrunk to 48×48: sized for a CPU.
member_backbone = dict(type="PlainNet", channels=[32, 64, 64, 96, 96], strides=[2, 2, 1, 2, 1])
student_backbone = dict(type="PlainNet", channels=[24, 48, 48, 64, 40], strides=[2, 2, 1, 2, 1])
kappa_head = dict(type="RvMFHead", channels=32)

model = dict(
    type="mmhyperface.FaceRecognizer",
    preprocess=dict(crop=96, size=48),
    backbone=member_backbone,
    neck=dict(type="FCNeck", out_channels=128, dropout=0.2),
    head=dict(type="MarginHead", num_classes=None, scale=24.0, m3=0.3),
)
