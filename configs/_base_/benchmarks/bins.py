# insightface's verification sets in test_root, scored as it scores them.
test_root = "data/faces_emore"

test_dataloader = dict(
    batch_size=128,
    num_workers=4,
    dataset=dict(
        type="mmhyperface.FaceSets",
        data_root=test_root,
        sets={name: f"{name}.bin" for name in ("lfw", "cfp_fp", "agedb_30")},
    ),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
test_evaluator = dict(type="MLSMetric", mirror="add", grid=True, fars=[1e-2, 1e-3])
test_cfg = dict()
