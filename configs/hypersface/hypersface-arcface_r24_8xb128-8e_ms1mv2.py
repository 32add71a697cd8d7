_base_ = "./hypersface-arcface_r100_8xb128-8e_ms1mv2.py"

load_from = "work_dirs/arcface_r24_8xb128-20e_ms1mv2/epoch_20.pth"
model = dict(backbone=dict(depth=24))
