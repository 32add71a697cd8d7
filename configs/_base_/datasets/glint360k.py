# Glint360K: 17,091,657 images of 360,232 people.
_base_ = "./pack.py"

data_root = "data/glint360k"
num_classes = 360_232
train_dataloader = dict(dataset=dict(data_root=data_root))
