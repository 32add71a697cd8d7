_base_ = "../cosface/cosface_plainnet_quickstart.py"

load_from = "work_dirs/quickstart/recognizer1.pth"
model = dict(kappa_head=_base_.kappa_head)

# κ learns from the spread of quality, so half of the images are damaged.
_base_.train_dataloader.dataset.pipeline[-1].prob = 0.5
train_cfg = dict(max_epochs=2)
