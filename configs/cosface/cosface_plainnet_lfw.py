_base_ = [
    "../_base_/models/plainnet.py",
    "../_base_/datasets/lfw_split.py",
    "../_base_/schedules/adamw_one-cycle.py",
    "../_base_/default_runtime.py",
]

# Chosen on val.txt: in so short a run, weight decay does better than dropout and strong warps.
model = dict(neck=dict(dropout=0.0))
optim_wrapper = dict(optimizer=dict(weight_decay=0.5))
_base_.train_dataloader.dataset.pipeline[1].update(degrees=3.2, scale=0.032, shift=1.6)
