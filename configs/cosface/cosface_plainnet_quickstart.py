_base_ = [
    "../_base_/models/plainnet.py",
    "../_base_/datasets/quickstart.py",
    "../_base_/schedules/adamw_one-cycle.py",
    "../_base_/default_runtime.py",
]

train_cfg = dict(max_epochs=4)
default_hooks = dict(logger=dict(interval=5))  # The report draws these few steps' losses.
