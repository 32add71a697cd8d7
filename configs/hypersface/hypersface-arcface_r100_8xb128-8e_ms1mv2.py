_base_ = [
    "../_base_/models/iresnet.py",
    "../_base_/datasets/ms1mv2.py",
    "../_base_/schedules/adam_kappa.py",
    "../_base_/default_runtime.py",
]

load_from = "work_dirs/arcface_r100_8xb128-20e_ms1mv2/epoch_20.pth"
model = dict(
    # The classifier only supplies the centres, so its margin does not matter here.
    head=dict(num_classes=_base_.num_classes, loss_weight=0.0),
    kappa_head=dict(type="RvMFHead", form="fc", loss=dict(type="KLDiracLoss", radius=64.0)),
)
