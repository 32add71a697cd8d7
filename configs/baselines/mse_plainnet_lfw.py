# The student of BEA-KD without its κ head, on the teachers' classifier. With one member, this is
# "MSE to one teacher". The other distillation baselines inherit it.
_base_ = "../cosface/cosface_plainnet_lfw.py"

model = dict(
    _delete_=True,
    type="mmhyperface.BaselineDistiller",
    student=dict(
        _base_.model,
        backbone=_base_.student_backbone,
        neck=dict(_base_.model.neck, dropout=0.0),
        head=dict(_base_.model.head, loss_weight=0.0),
    ),
    teacher=dict(type="BEATeacher", members=[f"work_dirs/lfw/member{n}.pth" for n in (1, 2, 3)]),
    method=dict(type="EmbeddingMSE"),
)
