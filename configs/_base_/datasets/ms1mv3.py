# MS1MV3: 5,179,510 images of 93,431 people.
_base_ = "./pack.py"

data_root = "data/ms1m-retinaface-t1"
num_classes = 93_431
train_dataloader = dict(dataset=dict(data_root=data_root))
