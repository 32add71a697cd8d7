_base_ = "../cosface/cosface_plainnet_quickstart.py"

model = dict(
    _delete_=True,
    type="mmhyperface.BEADistiller",
    student=dict(
        type="FaceRecognizer",
        preprocess=_base_.model.preprocess,
        backbone=_base_.student_backbone,
        # The teacher regularises the student; dropout would only blur its copy.
        neck=dict(_base_.model.neck, dropout=0.0),
        kappa_head=_base_.kappa_head,
    ),
    teacher=dict(
        type="BEATeacher", members=[f"work_dirs/quickstart/member{n}.pth" for n in (1, 2, 3)]
    ),
)
_base_.train_dataloader.dataset.pipeline[-1].update(prob=0.6, kinds="fitted")
custom_hooks = [dict(type="EnsembleHook")]
