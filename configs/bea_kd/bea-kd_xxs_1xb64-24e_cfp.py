# EdgeFace XXS from nothing, in 40 minutes of one CPU core. Its rival is the ArcFace config here.
_base_ = "./bea-kd_new-student.py"

model = dict(
    student=dict(
        backbone=dict(type="FaceEdgeNeXt", size="xx_small"),
        neck=dict(type="PooledNeck", batch_norm=True),
    )
)
train_dataloader = dict(batch_size=64, num_workers=0)
auto_scale_lr = dict(base_batch_size=64)
train_cfg = dict(max_epochs=24)
