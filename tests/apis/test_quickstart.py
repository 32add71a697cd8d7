import json
import re

import numpy as np
import pytest
from helpers import ROOT, SHORT_QUICKSTART as SHORT, refusal, result, run, write_people
from processes import forked_script

from mmhyperface.apis import load_model, starting
from mmhyperface.apis.starting import _split
from mmhyperface.datasets.sources.opening import open_faces


@pytest.mark.slow
def test_the_quickstart_then_a_student_on_two_processes(started, monkeypatch):
    monkeypatch.chdir(started.folder)
    table, log = started.table, started.log
    folder = started.folder / "work_dirs/quickstart"
    results = json.loads((folder / "results.json").read_text())
    assert [results["data"][split]["people"] for split in ("train", "test")] == [30, 10]
    page = (folder / "report.html").read_text()
    assert len(results["models"]) == 4 and "AT&amp;T Laboratories Cambridge" in page
    for label, model in results["models"].items():
        eer = [
            f"{100 * model['figures']['clean'][f'{score}/eer']:.1f}" for score in ("cosine", "mls")
        ]
        assert re.search(rf"{re.escape(label)} .* {eer[0]} +{eer[1]} ", table)
        assert f"<td>{eer[0]}</td><td>{eer[1]}</td>" in page
    mixed = {k: model["figures"]["mixed"]["cosine/eer"] for k, model in results["models"].items()}
    said = "{Ensemble (BEA):.1%}, against {One member:.1%} for one member".format(**mixed)
    assert said in table.rpartition("cosine")[0] and said in page.partition("<table>")[0]
    assert "mmhyperface fit-kappa" in table.splitlines()[-1] and "far below 0" in log
    kappas = [int(kappa) for kappa in re.findall(r"<b>κ (\d+)", page)]
    assert len(kappas) == results["data"]["test"]["images"] and kappas == sorted(kappas)[::-1]

    monkeypatch.setattr(starting, "_write_report", lambda *_: None)
    _, again, log = run("quickstart", "--cfg-options", *SHORT)
    assert again == table and log.count("skipped") == 9

    # Two steps leave the members further apart than EnsembleHook allows.
    options = "--cfg-options", *SHORT, "custom_hooks.0.max_degrees=180"
    forked_script("dist_train.sh", ROOT / "configs/bea_kd/bea-kd_quickstart.py", 2, *options)
    student = load_model("work_dirs/bea-kd_quickstart/epoch_1.pth")
    assert student.space_id == load_model(folder / "member1.pth").space_id
    page = (ROOT / "docs/quickstart.md").read_text("utf-8")
    embed = re.search(r"^mmhyperface (embed .*)", page, re.M)
    assert result(*embed[1].split())["images"] == 398


@pytest.mark.slow
def test_a_users_folder_with_awkward_names(tmp_path):
    folder = write_people(tmp_path / "my <faces>", range(4), 4)
    for number, person in enumerate(sorted(folder.iterdir())):
        person.rename(folder / f'<b>Zoë, "{number}"')
    flags = "--work-dir", tmp_path / "out", "--cfg-options", *SHORT
    flags += "train_dataloader.sampler.epoch_size=16", "train_dataloader.batch_size=8"
    (folder / '<b>Zoë, "0"/bad.jpg').write_text("junk")
    assert "bad.jpg is damaged" in refusal("quickstart", "--data", folder, *flags)
    assert result("quickstart", "--data", folder, "--skip-damaged", *flags)["data"]["test"] == dict(
        images=8, people=2
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;Zoë" in page and "<b>Zoë" not in page and "<faces>" not in page


def test_nobody_is_on_both_sides_of_the_split(data):
    faces = open_faces(data / "train")
    train, test = _split(faces, np.arange(96))
    assert sorted([*train, *test]) == list(range(96)) and len(test) == 24
    assert not np.intersect1d(faces.labels[train], faces.labels[test]).size


@pytest.mark.parametrize("inside", ["", "p00"])
def test_too_few_people_are_refused(tmp_path, inside):
    folder = write_people(tmp_path / "faces", range(3), 4) / inside
    assert "too few" in refusal("quickstart", "--data", folder, "--work-dir", tmp_path / "out")
