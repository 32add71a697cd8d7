_base_ = "./lfw_split.py"

# `mmhyperface quickstart` writes these lists. Epochs have a fixed size, and so does the wait.
data_root = "work_dirs/quickstart/data"
train_dataloader = dict(
    batch_size=64, dataset=dict(data_root=data_root), sampler=dict(epoch_size=3200)
)

# The held-out people are scored for the log only: no setting or checkpoint is chosen by them.
val_dataloader = dict(dataset=dict(data_root=data_root, ann_file="test.txt"))
test_dataloader = dict(dataset=dict(data_root=data_root))
val_evaluator = dict(fars=[1e-2])
test_evaluator = dict(fars=[1e-2])
