import json
import shutil

import numpy as np
import pytest
from filelock import FileLock
from helpers import refusal, result, run, write_config
from processes import distributed

from mmhyperface.apis.comparing import Comparison, _Job
from mmhyperface.evaluation.paired import compare_runs
from mmhyperface.models.storage import load_recognizer, save_recognizer


def test_pairing_finds_a_small_difference_and_seeds_that_disagree_hide_it():
    people = np.random.default_rng(0).normal(0, 0.05, 200)

    def runs(*values):
        return [{key: dict(value=v, draws=v + people) for key in ("eer", "tar")} for v in values]

    reference = runs(0.2, 0.201, 0.199)
    steady = compare_runs(runs(0.19, 0.191, 0.189), reference)
    assert [steady[key]["difference"]["verdict"] for key in ("eer", "tar")] == ["better", "worse"]
    assert steady["eer"]["difference"]["mean"] == pytest.approx(-0.01)
    assert steady["eer"]["interval"][1] > 0.25
    assert compare_runs(runs(0.16, 0.19, 0.22), reference)["eer"]["difference"]["verdict"] == "tie"


def test_mls_is_compared_with_its_own_seeds_cosine():
    people = np.random.default_rng(0).normal(0, 0.05, 200)
    runs = [
        {
            key: dict(value=v, draws=v + people)
            for key, v in {"cosine/eer": c, "mls/eer": c - 0.004}.items()
        }
        for c in (0.1, 0.2, 0.3)
    ]
    found = compare_runs(runs, runs)
    gain = found["mls/eer"]["from_cosine"]
    assert gain["verdict"] == "better" and gain["interval"] == pytest.approx([-0.004, -0.004])
    assert "from_cosine" not in found["cosine/eer"]


@pytest.mark.slow
def test_a_comparison_trains_scores_and_resumes(data, trained, tmp_path):
    config, plan = write_config(tmp_path / "run.py", data), tmp_path / "plan.py"
    stages = {f"s{n}": dict(config="run.py", options={"randomness.seed": n}) for n in (0, 1)}
    rows = {
        "alone": ["@s0", "@s1"],
        "<b>|": [str(trained.student)],
        "all": [list(map(str, trained.members))],
    }
    tests = dict(clean=dict(dataset=dict(type="FaceDataset", data_root="old/test")))
    settings = dict(stages=stages, rows=rows, tests=tests, reference="alone", test_root="old")
    plan.write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    command = "compare", plan, "--work-dir", tmp_path / "out", "--cfg-options", f"test_root={data}"
    found = result(*command)["tests"]["clean"]
    plain = "--cfg-options", "test_evaluator.resamples=0"
    eers = [
        result("test", config, tmp_path / f"out/s{n}.pth", *plain)["cosine/eer"] for n in (0, 1)
    ]
    assert found["alone"]["cosine/eer"]["seeds"] == pytest.approx(eers) and eers[0] != eers[1]
    student = result(
        "test", config, trained.student, *plain, "test_evaluator.analysis.rejection=True"
    )
    assert found["<b>|"]["mls/area"]["mean"] == pytest.approx(
        student["mls/rejection_area@by=kappa"]
    )
    left = found["<b>|"]["cosine/eer@reject=0.2"]["mean"]
    assert left == pytest.approx(student["cosine/eer@reject=0.2"])
    assert found["<b>|"]["mls/eer"]["mean"] == pytest.approx(student["mls/eer"])
    (untempered := load_recognizer(trained.student)).take_fit({})
    save_recognizer(tmp_path / "raw.pth", untempered)
    raw = result("test", config, tmp_path / "raw.pth", *plain)
    assert found["<b>|"]["mls_raw/eer"]["mean"] == pytest.approx(raw["mls/eer"])
    difference = found["<b>|"]["cosine/eer"]["difference"]["mean"]
    assert difference == pytest.approx(student["cosine/eer"] - np.mean(eers))
    _, table, log = run(*command)
    assert log.count("skipped") == 2 and "Scoring" not in log
    assert table == (tmp_path / "out/comparison.md").read_text("utf-8")
    assert f"| alone | 2 | {100 * np.mean(eers):.1f} |" in table and r"| &lt;b&gt;\| | 1 |" in table
    assert json.loads((tmp_path / "out/comparison.json").read_text())["tests"]["clean"] == found
    shutil.rmtree(tmp_path / "out/evaluation")
    assert distributed(2, *command)[0]["tests"]["clean"] == found
    plan.write_text(plan.read_text().replace("reference = 'alone'", "reference = 'x'"))
    assert "as its reference" in refusal(*command)


def test_work_that_another_command_holds_is_put_off(tmp_path):
    (tmp_path / "plan.py").write_text("stages = dict(a={})")
    (tmp_path / "locks").mkdir()
    order, held = [], FileLock(tmp_path / "locks/a.lock")
    held.acquire()
    jobs = [
        _Job("a", set(), lambda: order.append("a")),
        _Job("b", {"a"}, lambda: order.append("b")),
        _Job("c", set(), lambda: (order.append("c"), held.release())),
    ]
    Comparison(tmp_path / "plan.py", tmp_path)._share(jobs)
    assert order == ["c", "a", "b"]
