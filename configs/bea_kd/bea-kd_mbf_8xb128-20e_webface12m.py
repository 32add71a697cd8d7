_base_ = "./bea-kd_r12_8xb128-20e_webface12m.py"

model = dict(
    student=dict(
        backbone=dict(type="MobileFaceNet"),
        neck=dict(type="GDCNeck"),
        kappa_head=dict(channels=128),
    )
)
