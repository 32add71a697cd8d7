_base_ = [
    "../_base_/models/iresnet.py",
    "../_base_/datasets/webface12m.py",
    "../_base_/schedules/adam_kappa.py",
    "../_base_/default_runtime.py",
]

# Run once for each member, with its checkpoint as load_from.
load_from = "work_dirs/member1_r34_8xb128-20e_webface12m/epoch_20.pth"
model = dict(
    backbone=dict(_delete_=True, type="mmpretrain.ResNet", depth=34),
    head=dict(num_classes=_base_.num_classes),
    kappa_head=dict(type="RvMFHead", channels=256),
)
_base_.train_dataloader.dataset.pipeline.append(dict(type="RandomDegrade", prob=0.5))
