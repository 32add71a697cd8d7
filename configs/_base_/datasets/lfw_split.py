# train.txt, val.txt and test.txt list aligned LFW crops of three separate sets of people.
data_root = "data/lfw"

train_pipeline = [
    dict(type="RandomMirror"),
    dict(type="RandomWarp"),
    dict(type="RandomLighting"),
    dict(type="RandomDegrade", prob=0.2),
]
train_dataloader = dict(
    batch_size=128,
    num_workers=0,
    drop_last=True,
    dataset=dict(
        type="mmhyperface.FaceDataset",
        data_root=data_root,
        ann_file="train.txt",
        pipeline=train_pipeline,
    ),
    sampler=dict(type="FaceSampler"),
)

val_dataloader = dict(
    batch_size=128,
    num_workers=0,
    dataset=dict(type="mmhyperface.FaceDataset", data_root=data_root, ann_file="val.txt"),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
val_evaluator = dict(type="MLSMetric", fars=[1e-2, 1e-3], reject=[0.3])
val_cfg = dict()

test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], ann_file="test.txt"))
test_evaluator = val_evaluator
test_cfg = dict()
