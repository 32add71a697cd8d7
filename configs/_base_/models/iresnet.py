model = dict(
    type="mmhyperface.FaceRecognizer",
    backbone=dict(type="IResNet", depth=100),
    neck=dict(type="FCNeck", out_channels=512),
    head=dict(type="PartialFCHead", num_classes=None, scale=64.0),
)
