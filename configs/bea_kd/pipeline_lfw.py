# Three members, their κ, the distilled student, and the same student trained alone.
work_dir = "work_dirs/lfw"
data_root = "data/lfw"
tempering = dict(type="FaceDataset", data_root=data_root, ann_file="val.txt", optional=True)

recognizer = "mmhyperface::cosface/cosface_plainnet_lfw.py"
kappa = "mmhyperface::hypersface/hypersface_plainnet_lfw.py"
distill = "mmhyperface::bea_kd/bea-kd_plainnet_lfw.py"
# The later members are stronger, at twice the cost: they see 64×64 pixels.
sharper = {"model.preprocess.size": 64}
stronger = {**sharper, "model.head.scale": 16.0, "train_dataloader.batch_size": 64}
small = {"model.backbone.channels": [24, 48, 48, 64, 40]}
members = ["@member1", "@member2", "@member3"]

# "@name" stands for the checkpoint of an earlier stage.
stages = dict(
    recognizer1=dict(config=recognizer),
    # Later members train against the first one's classifier, which puts them in its space.
    recognizer2=dict(
        config=recognizer,
        options={
            **stronger,
            "randomness.seed": 1,
            "model.head.m3": 0.25,
            "model.head.centers_from": "@recognizer1",
        },
    ),
    recognizer3=dict(
        config=recognizer,
        options={
            **stronger,
            "randomness.seed": 2,
            "model.head.m3": 0.35,
            "model.head.centers_from": "@recognizer1",
        },
    ),
    member1=dict(config=kappa, options={"load_from": "@recognizer1"}),
    member2=dict(config=kappa, options={**sharper, "load_from": "@recognizer2"}),
    member3=dict(config=kappa, options={**sharper, "load_from": "@recognizer3"}),
    student=dict(config=distill, options={"model.teacher.members": members}),
    small_recognizer=dict(config=recognizer, options=small),
    student_alone=dict(config=kappa, options={**small, "load_from": "@small_recognizer"}),
)

evaluation = dict(
    config=distill,
    models={
        "Member 1": "@member1",
        "Member 2": "@member2",
        "Member 3": "@member3",
        "Ensemble (BEA)": members,
        "Student alone": "@student_alone",
        "Distilled student (BEA-KD)": "@student",
    },
    conditions=dict(
        clean={},
        mixed={
            "test_dataloader.dataset.pipeline": [dict(type="RandomDegrade", prob=0.5)],
            "test_dataloader.dataset.view": 0,
        },
    ),
)
