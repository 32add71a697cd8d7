"""examples/downstream, outside the checkout, with the package installed from its wheel."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, SHORT_QUICKSTART, free_port, weights
from processes import forked_script


def install(folder):
    source, site = folder / "source", folder / "site"
    clutter = shutil.ignore_patterns("__pycache__")
    for name in ("mmhyperface", "configs", "tools"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=clutter)
    for name in ("pyproject.toml", "setup.cfg", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    flags = "--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--target", site
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    shutil.rmtree(source)
    return site


@pytest.mark.slow
def test_a_project_swaps_four_parts_and_trains_and_tests_on_two_processes(started, tmp_path):
    site = install(tmp_path)
    for path in (ROOT / "mmhyperface").glob("[!.]*/**/*.*"):
        assert path.suffix == ".pyc" or (site / path.relative_to(ROOT)).is_file()
    project = shutil.copytree(ROOT / "examples/downstream", tmp_path / "project")
    env = dict(os.environ, PYTHONPATH=str(site), PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")

    def call(*words):
        options = dict(cwd=project, env=dict(env, PORT=free_port()), capture_output=True, text=True)
        done = subprocess.run([*map(str, words)], timeout=300, **options)
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout)

    found = call(sys.executable, "-m", "mmhyperface", "configs", "--json")
    assert found["folder"] == str(site / "mmhyperface/.mim/configs")
    configs = (path.relative_to(ROOT / "configs") for path in ROOT.glob("configs/**/*.py"))
    assert set(found["configs"]) == {f"mmhyperface::{path}" for path in configs}

    work, tools = started.folder / "work_dirs/quickstart", site / "mmhyperface/.mim/tools"
    members = [str(work / f"member{n}.pth") for n in (1, 2, 3)]
    # Two steps leave the members further apart than EnsembleHook allows.
    options = [*SHORT_QUICKSTART, f"data_root={work / 'data'}", "custom_hooks.0.max_degrees=180"]
    options += [f"model.teacher.members=[{','.join(members)}]", "train_dataloader.batch_size=32"]
    options += [f"model.student.neck.out_channels={len(weights(members[0])['neck.fc.weight'])}"]
    flags = "--json", "--cfg-options", *options
    last = call("bash", tools / "dist_train.sh", "my_student.py", 2, "--no-validate", *flags)
    stored = torch.load(project / last["checkpoint"], weights_only=True)
    model = stored["mmhyperface"]["model"]
    assert [model[key]["type"] for key in ("kappa_head", "scorer")] == [
        "LinearKappaHead",
        "TimidCosine",
    ]
    logged = stored["message_hub"]["log_scalars"]
    assert {"train/distill.loss_mu", "train/distill.loss_kappa"} <= logged.keys()

    tested = "my_student.py", last["checkpoint"], 2, *flags
    figures = json.loads(forked_script(tools / "dist_test.sh", *tested, cwd=project))
    scores = {re.sub("/.*", "", key) for key in figures}
    assert scores == {"cosine", "mls", "llr", "TimidCosine"} and figures["TimidCosine/eer"] < 0.45
