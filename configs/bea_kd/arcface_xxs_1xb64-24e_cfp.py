# The same network, views and steps as its base, with labels in place of teachers.
_base_ = "./bea-kd_xxs_1xb64-24e_cfp.py"

model = dict(
    _delete_=True,
    type="mmhyperface.FaceRecognizer",
    backbone=_base_.model.student.backbone,
    neck=_base_.model.student.neck,
    head=dict(type="MarginHead", num_classes=None, scale=32.0, m2=0.5),
)
train_dataloader = dict(sampler=dict(type="FaceSampler"))
custom_hooks = []
