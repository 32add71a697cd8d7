# What `mmhyperface distil` runs for a student that is trained already. On few faces such a student
# forgets, so the steps are few and small. The command sets their size by that of its weights.
_base_ = "./bea-kd_new-student.py"

model = dict(
    student=dict(
        _delete_=True,
        type="FinishedRecognizer",
        model_path="student.pth",
        kappa_head=_base_.model.student.kappa_head,
        frozen_share=0.02,
    ),
    # Chasing another network's directions would harm it on other kinds of faces.
    own_space=True,
)
train_dataloader = dict(batch_size=32)
_base_.train_dataloader.dataset.pipeline[1].update(degrees=6.0, scale=0.06, shift=3.0)
_base_.train_dataloader.dataset.pipeline[3].prob = 0.5
optim_wrapper = dict(
    optimizer=dict(lr=1.5e-4), paramwise_cfg=dict(custom_keys=dict(kappa_head=dict(lr_mult=10.0)))
)
auto_scale_lr = dict(base_batch_size=32)
train_cfg = dict(max_epochs=3)
custom_hooks = [
    *_base_.custom_hooks,
    dict(type="AnchorHook", share=0.6),
    dict(type="TemperingHook", adapt=True),
]
