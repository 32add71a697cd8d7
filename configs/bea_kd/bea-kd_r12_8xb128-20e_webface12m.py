_base_ = [
    "../_base_/datasets/webface12m.py",
    "../_base_/schedules/sgd_20e.py",
    "../_base_/default_runtime.py",
]

members = [f"work_dirs/webface12m/member{n}.pth" for n in range(1, 6)]
model = dict(
    type="mmhyperface.BEADistiller",
    student=dict(
        type="FaceRecognizer",
        backbone=dict(type="ResNet12"),
        neck=dict(type="FCNeck", out_channels=512),
        kappa_head=dict(type="RvMFHead", channels=256),
    ),
    teacher=dict(type="BEATeacher", members=members),
    # 13 GB a view, shared by both students. None runs the teachers in every step instead.
    cache=dict(path="work_dirs/webface12m/teacher_cache", views=4),
)
custom_hooks = [dict(type="EnsembleHook")]
_base_.train_dataloader.dataset.pipeline.append(dict(type="RandomDegrade", prob=0.2))
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-3, weight_decay=0.05))
