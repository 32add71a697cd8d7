# What `mmhyperface quickstart` runs: the stages of the LFW recipe, with shorter configs.
_base_ = "./pipeline_lfw.py"

work_dir = "work_dirs/quickstart"

shorter = {
    _base_.recognizer: "mmhyperface::cosface/cosface_plainnet_quickstart.py",
    _base_.kappa: "mmhyperface::hypersface/hypersface_plainnet_quickstart.py",
    _base_.distill: "mmhyperface::bea_kd/bea-kd_quickstart.py",
}
stages = {name: dict(config=shorter[stage.config]) for name, stage in _base_.stages.items()}
options = dict(val_dataloader=None, val_evaluator=None, val_cfg=None)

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
