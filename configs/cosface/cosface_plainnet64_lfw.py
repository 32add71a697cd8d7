# A stronger member, at twice the cost: it sees 64×64 pixels.
_base_ = "cosface_plainnet_lfw.py"

model = dict(preprocess=dict(size=64), head=dict(scale=16.0))
train_dataloader = dict(batch_size=64)
