import json
import runpy
import shlex
import shutil
import sys

import cv2
import numpy as np
import pytest
from helpers import BLOCK, ROOT, draw_face, result, run
from references import POINTS, save

from mmhyperface.apis import FaceInferencer


@pytest.mark.slow
def test_from_photos_to_decisions_runs_as_written(
    calibrated, trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained.student, "student.pth")
    faces = {f"others/{p}/{n}": (p, n) for p in range(100, 130) for n in range(3)}
    faces.update(
        {f"staff/{name}/{n}": (p, n) for p, name in enumerate(["Ada", "Eve"]) for n in range(4)}
    )
    # Ada's clearest new photo, and a stranger's.
    inferencer = FaceInferencer(calibrated.model)
    for name, person in {"door/1": 0, "door/2": 200}.items():
        kappas = [
            face["kappa"] for face in inferencer([draw_face(person, n) for n in range(10, 20)])
        ]
        faces[name] = person, 10 + int(np.argmax(kappas))
    warp = cv2.getRotationMatrix2D((0, 150), -10, 1.5) + np.array([[0, 0, 10], [0, 0, 90]])
    points = " ".join(map(str, (POINTS @ warp[:, :2].T + warp[:, 2]).ravel()))
    for name, face in faces.items():
        save(tmp_path / f"photos/{name}.jpg", cv2.warpAffine(draw_face(*face), warp, (240, 240)))
    (tmp_path / "landmarks.txt").write_text("".join(f"{name}.jpg {points}\n" for name in faces))

    printed = ""
    for kind, code in BLOCK.findall((ROOT / "docs/deploying.md").read_text("utf-8")):
        if kind == "python":
            exec(code, {})
        for line in code.splitlines() if kind == "bash" else ():
            status, out, log = run(*shlex.split(line)[1:])
            assert status == 0, log
            printed += out
    assert printed.count("\nsame: ") == 2 and printed.count(": known, Ada") == 2  # Once of a burst.
    assert "1.png: known, Ada" in printed and "2.png: unknown" in printed
    assert capsys.readouterr().out == "same\n1.png known Ada\n2.png unknown None\n"
    assert result("gallery", "list", "staff.gallery")["people"] == {"Eve": 4}
    monkeypatch.setattr(
        sys, "argv", ["", "model.onnx", "crops/staff/Ada/1.png", "crops/door/1.png"]
    )
    runpy.run_path(ROOT / "examples/onnx_verify.py", run_name="__main__")
    assert json.loads(capsys.readouterr().out)["decision"] == "same"
