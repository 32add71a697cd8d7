# A RecordIO pack (or a folder of people, or a list) in data_root, and LFW's pairs to test on.
data_root = "data/faces"
test_root = "data/lfw"

train_pipeline = [dict(type="RandomMirror")]
train_dataloader = dict(
    batch_size=128,
    num_workers=4,
    persistent_workers=True,
    pin_memory=True,
    drop_last=True,
    dataset=dict(type="mmhyperface.FaceDataset", data_root=data_root, pipeline=train_pipeline),
    sampler=dict(type="FaceSampler"),
)

# Each epoch, score any lfw.bin, cfp_fp.bin and so on beside the pack, and keep the best checkpoint.
validate_on_bins = True

test_dataloader = dict(
    batch_size=128,
    num_workers=4,
    dataset=dict(type="mmhyperface.FaceDataset", data_root=test_root),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
test_evaluator = dict(type="MLSMetric", pairs=f"{test_root}/pairs.txt", fars=[1e-2, 1e-3])
test_cfg = dict()
