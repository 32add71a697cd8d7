# IJB-C in insightface's layout in test_root: 1:1 and 1:N, from its loose crops.
test_root = "data/IJBC"

test_dataloader = dict(
    batch_size=128,
    num_workers=4,
    dataset=dict(
        type="mmhyperface.FaceSets",
        data_root=test_root,
        sets=dict(ijbc=dict(data_root="loose_crop", landmarks="meta/ijbc_name_5pts_score.txt")),
    ),
    sampler=dict(type="DefaultSampler", shuffle=False),
)
test_evaluator = dict(
    type="IJBMetric",
    templates=f"{test_root}/meta/ijbc_face_tid_mid.txt",
    pairs=f"{test_root}/meta/ijbc_template_pair_label.txt",
    galleries=[f"{test_root}/meta/ijbc_1N_gallery_{name}.csv" for name in ("G1", "G2")],
    probes=f"{test_root}/meta/ijbc_1N_probe_mixed.csv",
)
test_cfg = dict()
