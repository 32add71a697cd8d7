# The paper's setting: five ResNet34 members, their κ, and both students.
work_dir = "work_dirs/webface12m"

folder = "mmhyperface::bea_kd"
members = [f"@member{n}" for n in range(1, 6)]

stages = {}
for n in range(1, 6):
    stages[f"recognizer{n}"] = dict(
        config=f"{folder}/member{n}_r34_8xb128-20e_webface12m.py",
        options={"model.head.centers_from": "@recognizer1"} if n > 1 else {},
    )
    stages[f"member{n}"] = dict(
        config=f"{folder}/kappa_r34_8xb128-8e_webface12m.py",
        options={"load_from": f"@recognizer{n}"},
    )
for student in ("r12", "mbf"):
    stages[f"student_{student}"] = dict(
        config=f"{folder}/bea-kd_{student}_8xb128-20e_webface12m.py",
        options={"model.teacher.members": members, "model.cache.path": "@/teacher_cache"},
    )

evaluation = dict(
    config=stages["student_r12"]["config"],
    models={
        "One member": "@member1",
        "Ensemble (BEA)": members,
        "ResNet12 student": "@student_r12",
        "MobileFaceNet student": "@student_mbf",
    },
)
