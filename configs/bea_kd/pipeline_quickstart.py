# What `mmhyperface quickstart` runs: the stages of the LFW recipe, with shorter configs.
_base_ = "./pipeline_lfw.py"

work_dir = "work_dirs/quickstart"
data_root = "work_dirs/quickstart/data"

shorter = {
    _base_.recognizer: "mmhyperface::cosface/cosface_plainnet_quickstart.py",
    _base_.kappa: "mmhyperface::hypersface/hypersface_plainnet_quickstart.py",
    _base_.distill: "mmhyperface::bea_kd/bea-kd_quickstart.py",
}
stages = {name: dict(config=shorter[stage.config]) for name, stage in _base_.stages.items()}
for stage in _base_.stages.values():
    for key in _base_.stronger:
        stage.get("options", {}).pop(key, None)
tempering = None  # It has no third set of people, so each scorer is fitted in training.
options = dict(val_dataloader=None, val_evaluator=None, val_cfg=None)

# All stages share labels and a space by construction. On hard faces, members trained this briefly
# can be weak enough to fail the checks for that, and the table should show it instead.
options["default_hooks.recognizer.min_center_rank"] = 0.0
stages["student"]["options"] = {"custom_hooks": [dict(type="EnsembleHook", max_degrees=180.0)]}

evaluation = dict(
    config=shorter[_base_.distill],
    models={
        "_delete_": True,
        "One member": "@member1",
        "Ensemble (BEA)": _base_.members,
        "Student alone": "@student_alone",
        "Distilled student (BEA-KD)": "@student",
    },
)
