_base_ = "../cosface/cosface_plainnet_quickstart.py"

load_from = "work_dirs/quickstart/recognizer1.pth"
model = dict(kappa_head=_base_.kappa_head)

# κ learns from the spread of quality, so most images are damaged, in any of eleven ways.
_base_.train_dataloader.dataset.pipeline[-1].update(prob=0.6, kinds="fitted")
train_cfg = dict(max_epochs=2)
