_base_ = "./member1_r34_8xb128-20e_webface12m.py"

first = "work_dirs/member1_r34_8xb128-20e_webface12m/epoch_20.pth"
model = dict(head=dict(centers_from=first, m3=0.35))
randomness = dict(seed=2)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=1e-3, weight_decay=0.1))
