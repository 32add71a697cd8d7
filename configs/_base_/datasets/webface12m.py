# WebFace12M: 12,720,066 images of 617,970 people.
_base_ = "./pack.py"

data_root = "data/webface12m"
num_classes = 617_970
train_dataloader = dict(dataset=dict(data_root=data_root))
