# Every baseline against HypersFace and BEA-KD; run it with "mmhyperface compare". data_root holds
# the LFW split, and test_root CFP. For other data, change `options` and `tests`.
_base_ = "../bea_kd/pipeline_lfw.py"

work_dir = "work_dirs/comparison"
data_root = _base_.data_root
test_root = "data/cfp"

options = {
    "train_dataloader.dataset.ann_file": "train_no_cfp.txt",
    **dict.fromkeys(["val_dataloader", "val_evaluator", "val_cfg"]),
}
recognizer, kappa, bea_kd = _base_.recognizer, _base_.kappa, _base_.distill
members, sharper, small = _base_.members, _base_.sharper, _base_.small


def baseline(name: str) -> str:
    return f"mmhyperface::baselines/{name}_plainnet_lfw.py"


def taught(teachers: list, cache: str, **more: object) -> dict:
    """A cache of as many views as there are epochs, so that every student sees as many."""
    return {
        "model.teacher.members": teachers,
        "model.cache": dict(path=f"@/caches/{cache}", views=30),
        **more,
    }


# The teachers are the LFW recipe's.
stages = {k: stage for k, stage in _base_.stages.items() if k.startswith(("recognizer", "member"))}
stages["_delete_"], evaluation = True, None
wider = {"model.student.backbone.channels": [28, 56, 56, 80, 64]}
stages["assistant"] = dict(config=baseline("takd"), options=taught(["@member3"], "one_mu", **wider))
for name in ("pfe-g", "pfe-v"):
    stages[name] = dict(config=baseline(name), options=dict(sharper, load_from="@recognizer3"))

rows = {
    "Teacher + SCF": ["@member3"],
    "Teacher + PFE-G": ["@pfe-g"],
    "Teacher + PFE-v": ["@pfe-v"],
    "Ensemble (BEA)": [members],
}
each, fused = taught(members, "each_mu"), taught(members, "fused")
by_kl = {"model.loss": dict(type="VMFKLLoss"), "model.pull": 0.0}  # No baseline has a pull.
margin_head = dict(type="MarginHead", num_classes=None, scale=24.0, m3=0.3, loss_weight=0.1)
# By stage: the row, the config, its options, and how many seeds it gets.
students = {
    "alone": ("Student alone", recognizer, small, 3),
    "mse-one": ("MSE to one teacher", baseline("mse"), taught(["@member3"], "one_mu"), 1),
    "mse-mean": ("MSE to the mean", baseline("mse"), each, 3),
    "kl-one": ("KL to one teacher", bea_kd, taught(["@member3"], "one"), 1),
    "bea-kd": ("BEA-KD", bea_kd, fused, 3),
    "bea-kd-sum": (
        "BEA-KD, κ summed",
        bea_kd,
        taught(members, "summed", **{"model.teacher.reduce": "sum"}),
        1,
    ),
    "bea-kd-squared": (
        "BEA-KD, squared error",
        bea_kd,
        {**fused, "model.loss": dict(type="NaturalParameterLoss")},
        1,
    ),
    "bea-kd-margin": ("BEA-KD + margin", bea_kd, {**fused, "model.student.head": margin_head}, 1),
    "takd": ("TAKD", baseline("takd"), taught(["@assistant"], "assistant"), 1),
    "dgkd": ("DGKD", baseline("dgkd"), taught(["@member3", "@assistant"], "dense"), 1),
    "meal": ("MEAL", baseline("meal"), each, 1),
    "ae-kd": ("AE-KD", baseline("ae-kd"), each, 1),
    "hydra": ("Hydra", baseline("hydra"), each, 1),
    "ca-mkd": ("CA-MKD", baseline("ca-mkd"), each, 1),
    "eff-kd": ("Eff-KD", baseline("eff-kd"), each, 1),
}
for seed in range(3):
    for name, (label, config, settings, seeds) in students.items():
        if seed >= seeds:
            continue
        stage = f"{name}_{seed}"
        own = {**(by_kl if config == bea_kd else {}), **settings, "randomness.seed": seed}
        stages[stage] = dict(config=config, options=own)
        if config != bea_kd:  # A student without a κ gets one by SCF, which leaves its μ alone.
            neck = (
                {"model.neck.type": "HydraNeck", "model.neck.heads": 3} if name == "hydra" else {}
            )
            scf = {**small, **neck, "load_from": f"@{stage}", "randomness.seed": seed}
            stage += "_scf"
            stages[stage] = dict(config=kappa, options=scf)
        rows.setdefault(label, []).append(f"@{stage}")
reference = "MSE to the mean"

lfw = dict(type="FaceDataset", data_root=data_root, ann_file="test.txt")
cfp = dict(type="FaceDataset", data_root=f"{test_root}/Data/Images")
damage = [dict(type="RandomDegrade", prob=0.5)]
other_kinds = ["motion", "darkness", "glare", "speckle", "pixelation"]
tests = {
    "LFW, clean": dict(dataset=lfw),
    "LFW, mixed": dict(dataset=dict(lfw, pipeline=damage)),
    "LFW, other damage": dict(dataset=dict(lfw, pipeline=[dict(damage[0], kinds=other_kinds)])),
    "CFP-FP, clean": dict(dataset=cfp, pairs=f"{test_root}/Protocol/Split/FP"),
    "CFP-FP, mixed": dict(
        dataset=dict(cfp, pipeline=damage), pairs=f"{test_root}/Protocol/Split/FP"
    ),
}
fars = [1e-2]
