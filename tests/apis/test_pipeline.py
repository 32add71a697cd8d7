import re
import shutil

import pytest
import torch
from helpers import KAPPA, draw_face, refusal, result, run, tiny_model, weights, write_config
from PIL import Image

from mmhyperface.apis import load_model
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.engine.hooks.progress import ProgressHook
from mmhyperface.kappa.scoring import fit_on

PLAN = """
stages = dict(
    mu=dict(config="mu.py"),
    kappa=dict(config="kappa.py", options=dict(load_from="@mu")),
    other=dict(config="mu.py", options={"randomness.seed": 1}),
)
options = {"train_cfg.max_epochs": 2}
evaluation = dict(config="mu.py", models=dict(plain="@mu", sure="@kappa"))
"""


@pytest.fixture
def plan(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, tmp_path / "data")
    write_config(tmp_path / "mu.py", tmp_path / "data")
    write_config(tmp_path / "kappa.py", tmp_path / "data", tiny_model(kappa_head=KAPPA))
    (tmp_path / "plan.py").write_text(PLAN)
    return tmp_path / "plan.py"


def skipped(*args):
    status, _, log = run("pipeline", *args)
    assert status == 0, log
    return re.findall(r"(\w+): finished earlier", log)


@pytest.mark.slow
def test_only_what_changed_is_redone(plan, tmp_path):
    first = result("pipeline", plan)
    assert "mls/eer" in first["models"]["sure"]["figures"]["test"]
    assert "Scoring" not in run("pipeline", plan)[2] and result("pipeline", plan) == first
    (tmp_path / "work_dirs/plan").rename("moved")
    flags = plan, "--work-dir", "moved"
    assert skipped(*flags) == ["mu", "kappa", "other"]
    (tmp_path / "moved/mu.pth").unlink()
    assert skipped(*flags) == ["kappa", "other"]
    assert skipped(*flags, "--cfg-options", "mu.model.head.m3=0.1") == ["other"]
    Image.fromarray(draw_face(0, 99)).save(tmp_path / "data/train/p00/0.png")
    assert skipped(*flags) == []


@pytest.mark.slow
def test_every_kappa_is_tempered_on_the_plans_people_without_training_again(
    plan, tmp_path, monkeypatch
):
    extended = PLAN.replace('sure="@kappa"', 'sure="@kappa", both=["@mu", "@kappa"]')
    plan.write_text(extended)
    raw, before = result("pipeline", plan)["models"], weights("work_dirs/plan/kappa.pth")
    tempering = "data_root = 'old'\ntempering = dict(type='FaceDataset', data_root='old/test')\n"
    plan.write_text(extended + tempering)
    assert "old/test does not exist" in refusal("pipeline", plan)
    assert load_model("work_dirs/plan/kappa.pth").scorer.name == "llr"
    (tmp_path / "optional.py").write_text("_base_ = 'plan.py'\ntempering = dict(optional=True)")
    status, _, log = run("pipeline", "optional.py", "--work-dir", "work_dirs/plan")
    assert (
        status == 0 and "fitted on its training faces" in log and log.count("finished earlier") == 3
    )
    monkeypatch.setattr(ProgressHook, "after_train_iter", lambda *_, **__: pytest.fail("trained"))
    flags = plan, "--cfg-options", f"data_root={tmp_path / 'data'}"
    assert skipped(*flags) == ["mu", "other"] and skipped(*flags) == ["mu", "kappa", "other"]
    torch.testing.assert_close(weights("work_dirs/plan/kappa.pth"), before, rtol=0, atol=0)
    model = load_model("work_dirs/plan/kappa.pth")
    assert model.scorer.fitted == fit_on(model, FaceDataset("data/test"))
    tempered = result("pipeline", *flags)["models"]
    for label in ("sure", "both"):
        was, now = (models[label]["figures"]["test"] for models in (raw, tempered))
        assert was["cosine/eer"] == now["cosine/eer"] and was != now
    result("pipeline", *flags, "tempering=None")
    scorer = load_model("work_dirs/plan/kappa.pth").scorer
    assert (scorer.name, scorer.tempering) == ("mls", (1, 1))


@pytest.mark.slow
def test_an_interrupted_stage_goes_on_to_the_same_weights(plan, tmp_path, monkeypatch):
    result("pipeline", plan, "--work-dir", "whole")
    steps = []

    def interrupt(self, runner, **_):
        steps.append(runner.iter)
        if len(steps) == 14:
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressHook, "after_train_iter", interrupt)
    assert run("pipeline", plan)[0] == 130
    assert skipped(plan) == ["mu"] and steps[14] == 4
    states = (weights(tmp_path / folder / "kappa.pth") for folder in ("whole", "work_dirs/plan"))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_slip_in_the_plan_is_found_before_any_training(plan, tmp_path):
    assert "has no stages" in refusal("pipeline", "mu.py")
    assert "mmhyperface pipeline" in refusal("train", plan)
    nowhere = "--cfg-options", "test_dataloader.dataset.data_root=nowhere"
    assert "nowhere does not exist" in refusal("pipeline", plan, *nowhere)
    plan.write_text(PLAN.replace('sure="@kappa"', 'sure="@kapa"'))
    assert "@kapa is not an earlier stage" in refusal("pipeline", plan)
    assert not (tmp_path / "work_dirs").exists()
