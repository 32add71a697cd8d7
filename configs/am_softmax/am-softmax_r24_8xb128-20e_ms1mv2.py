_base_ = "./am-softmax_r100_8xb128-20e_ms1mv2.py"

model = dict(backbone=dict(depth=24))
