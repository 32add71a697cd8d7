# MS1MV2: 5,822,653 images of 85,742 people.
_base_ = "./pack.py"

data_root = "data/faces_emore"
num_classes = 85_742
train_dataloader = dict(dataset=dict(data_root=data_root))
