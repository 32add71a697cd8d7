"""examples/mmpretrain: the same two add-ons over three stock configs, in mmpretrain's own tools."""

import ast
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import free_port, result, weights, write_people
from mmengine.config import Config
from stock import BASES, BY_STEPS, EVENTFUL, EXAMPLES, TOOLS, lay_out, stock_features, tool
from torch.nn.functional import cosine_similarity

from mmhyperface.apis import embed, load_model
from mmhyperface.io.checkpoints import read_tensors

ADD_ONS = "kappa", "distil"


def last_validation(work_dir):
    lines = max(work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()
    figures = json.loads(lines[-1])
    return {key: value for key, value in figures.items() if "time" not in key and key != "step"}


def launched_afresh(folder, *args):
    """Run mmpretrain's script as its launcher does, in a Python with nothing of ours loaded."""
    env = dict(os.environ, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), WORLD_SIZE="1")
    env.update(RANK="0", LOCAL_RANK="0", CUDA_VISIBLE_DEVICES="")
    command = [sys.executable, TOOLS / "train.py", "--launcher", "pytorch", *args]
    subprocess.run(command, cwd=folder, env=env, check=True, timeout=300)


def test_the_base_has_no_word_of_ours_and_the_add_ons_are_short():
    assert "hyperface" not in (EXAMPLES / "base.py").read_text()
    for name in ("kappa.py", "distil.py"):
        assert len(ast.parse((EXAMPLES / name).read_text()).body) <= 6


@pytest.mark.parametrize(("kind", "name"), [("vit", "kappa.py"), ("retriever", "distil.py")])
def test_an_add_on_leaves_the_bases_settings_alone(kind, name, data, tmp_path):
    lay_out(tmp_path, kind, data)
    base, added = (Config.fromfile(str(tmp_path / file)).to_dict() for file in ("base.py", name))
    assert base.pop("default_hooks").items() < added.pop("default_hooks").items()
    assert {key for key in added if added[key] != base.get(key)} <= {"model", "load_from"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BASES)
def test_a_stock_model_gains_kappa_and_changes_in_nothing_else(kind, stock_runs, data):
    folder, line = stock_runs(kind), ["kappa.py", "--cfg-options", "train_cfg.max_epochs=1"]
    if kind == "resnet":
        launched_afresh(folder, *line)
    else:
        tool(folder, "train.py", line)
    runs = folder / "work_dirs"
    before, after = (
        read_tensors(path)["state_dict"]
        for path in (folder / "base.pth", runs / "kappa/epoch_1.pth")
    )
    for key in before.keys() - {"prototype_vecs"}:  # An average of equal weights may round.
        torch.testing.assert_close(after[key], before[key], rtol=1e-6, atol=1e-7)
    assert last_validation(runs / "kappa") == last_validation(runs / "base")

    result("embed", runs / "kappa/epoch_1.pth", data / "test", "--no-flip", "--out", runs / "e.npz")
    found = np.load(runs / "e.npz")
    files = [data / "test" / name for name in found["names"]]
    wanted = stock_features(folder / "base.py", folder / "base.pth", files)
    # The pipeline rounds a resized image to bytes, and embed does not.
    assert cosine_similarity(torch.from_numpy(found["mu"]), wanted).min() > 0.999
    np.testing.assert_allclose(found["norm"], wanted.norm(dim=1), rtol=0.02)
    assert (found["kappa"] > 1).all() and found["kappa"].std() > 0


@pytest.mark.slow
def test_a_stock_architecture_learns_from_two_stock_checkpoints(stock_runs, data):
    line = ["distil.py", "--cfg-options", "default_hooks.checkpoint.interval=4"]
    tool(folder := stock_runs("retriever"), "train.py", line)
    student, teacher = folder / "work_dirs/distil/epoch_4.pth", folder / "a.pth"
    assert load_model(student).space_id == load_model(teacher).space_id
    assert not [key for key in weights(student) if "teacher" in key or "student" in key]
    own, first, stranger = (
        embed(load_model(path), data / "train") for path in (student, teacher, folder / "b.pth")
    )
    near, far = ((mu * first["mu"]).sum(axis=1).mean() for mu in (own["mu"], stranger["mu"]))
    assert near > far + 0.05 and own["kappa"].std() > 0
    validated = (last_validation(folder / "work_dirs" / run) for run in ("distil", "base"))
    assert next(validated).keys() == next(validated).keys()


@pytest.mark.slow
def test_the_results_serve_in_the_other_commands(stock_runs, data, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := stock_runs("vit"))
    faces, photo = write_people(tmp_path / "faces", range(100, 130), 4), data / "test/p20/0.png"
    short = "--work-dir", tmp_path / "run", "--cfg-options", "train_cfg.max_epochs=1"
    model = result("train", "distil.py", *short)["checkpoint"]
    tool(folder, "test.py", ["distil.py", model, *short, "--out-item=metrics", "--out=m.json"])
    theirs = json.loads((folder / "m.json").read_text())
    ours = result("test", "distil.py", model, *short)
    assert ours == pytest.approx({k: v for k, v in theirs.items() if "time" not in k})
    result("publish", model, "--out", tmp_path / "small.pth")
    result("calibrate", tmp_path / "small.pth", faces, "--far", 0.01, "--out", tmp_path / "c.pth")
    assert "kappa" in str(result("verify", tmp_path / "c.pth", photo, photo))
    result("report", tmp_path / "c.pth", data / "test", "--out", tmp_path / "report")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [("retriever", "kappa.py"), ("vit", "distil.py")])
def test_an_add_on_runs_and_resumes_on_two_processes(kind, name, stock_runs, data, tmp_path):
    short = (
        "train_cfg.max_epochs=2",
        "train_cfg.val_interval=2",
        "default_hooks.checkpoint.interval=1",
        "train_dataloader.dataset.indices=48",
    )
    start = name, "--launcher", "pytorch", "--cfg-options", *short, "--work-dir"
    again = [*start, tmp_path / "again", "--resume", tmp_path / "whole/epoch_1.pth"]
    tool(stock_runs(kind), "train.py", [*start, tmp_path / "whole"], again, processes=2)
    for last in (tmp_path / run / "epoch_2.pth" for run in ("whole", "again")):
        assert read_tensors(last)["meta"]["iter"] == 4
        assert np.isfinite(embed(load_model(last), data / "test")["kappa"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "labels_count"),
    [(EVENTFUL, [True, False]), (BY_STEPS, [True])],
    ids=["hooks", "steps"],
)
def test_the_bases_hooks_and_loop_reach_the_wrapped_model(base, labels_count, data, tmp_path):
    faces = shutil.copytree(data / "train", tmp_path / "uneven")
    (faces / "p00/0.png").unlink()  # Adaptive margins divide by the spread of the classes' sizes.
    lay_out(tmp_path, "resnet", faces)
    (tmp_path / "base.py").rename(tmp_path / "plain.py")
    (tmp_path / "base.py").write_text(base)
    tool(tmp_path, "train.py", ["base.py"])
    for name in ("base", "a", "b"):
        shutil.copy(next(tmp_path.glob("work_dirs/base/best_*.pth")), tmp_path / f"{name}.pth")
    lines = [[f"{name}.py", "--cfg-options", "default_hooks.logger.interval=6"] for name in ADD_ONS]
    tool(tmp_path, "train.py", *lines)
    for run in (tmp_path / "work_dirs" / name for name in ADD_ONS):
        assert load_model(next(run.glob("best_*.pth"))).has_kappa
    steps = map(json.loads, next(run.glob("*/vis_data/scalars.json")).read_text().splitlines())
    assert [step["loss_cls"] > 0 for step in steps if "loss" in step] == labels_count
