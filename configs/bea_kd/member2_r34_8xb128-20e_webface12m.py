_base_ = "./member1_r34_8xb128-20e_webface12m.py"

first = "work_dirs/member1_r34_8xb128-20e_webface12m/epoch_20.pth"
model = dict(head=dict(centers_from=first, m2=0.5, m3=0.0))
randomness = dict(seed=1)
