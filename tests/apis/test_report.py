import base64
import csv
import json
import pickle
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from helpers import refusal, result, score_pairs
from references import save
from sklearn.metrics import roc_auc_score

from mmhyperface import vmf
from mmhyperface.apis import embed, load_model
from mmhyperface.evaluation.features import Settings
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import all_pairs
from mmhyperface.visualization import drawing

FIGURES = (
    "roc det rejection people kappa_cosine disagreements angles uncertainty softmax losses sizes"
)


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr("mmhyperface.apis.reporting.Settings", partial(Settings, resamples=5))


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are put together but not rendered, which takes most of a report's time."""
    monkeypatch.setattr(drawing, "render", lambda figure: b"")


@pytest.mark.slow
def test_the_report_holds_every_figure_and_keeps_names_as_text(data, trained, tmp_path):
    faces, out = shutil.copytree(data / "test", tmp_path / "faces"), tmp_path / "out"
    (faces / "p20").rename(faces / "<b>$\\frac$ 山")
    (tmp_path / "groups.csv").write_text("p21,<i>x</i>\np22,<i>x</i>\n")
    done = result(
        *("report", trained.student, faces, "--out", out, "--teachers", *trained.members),
        *("--logs", trained.student.parent, "--train-data", data / "train"),
        *("--groups", tmp_path / "groups.csv", "--tensorboard"),
    )
    page = (out / "report.html").read_text("utf-8")
    shown = dict(re.findall(r'id="(\w+)" alt="[^"]*" src="data:image/png;base64,([^"]+)"', page))
    assert list(shown) == FIGURES.split() and not re.search(r'(src|href)="(?!data:)', page)
    events = next(out.glob("tensorboard/events.*")).read_bytes()
    for name, encoded in shown.items():
        assert base64.b64decode(encoded) == (out / "figures" / f"{name}.png").read_bytes()
        assert name.encode() in events
    assert "&lt;i&gt;x" in page and "<i>" not in page and "<b>$" not in page
    assert f"<td>EER</td><td>{100 * done['results']['mls']['eer']:.2f}</td>" in page
    opening, stored = page.partition("<table>")[0], json.loads((out / "report.json").read_text())
    assert f"equal error rate of {done['results']['cosine']['eer']:.1%}" in opening
    for name, models in {"the ensemble": trained.members, "member 2": trained.members[1:]}.items():
        alone = embed(load_model(models), faces)
        pairs = all_pairs(np.array([image.split("/")[0] for image in alone["names"]]))
        eer = Roc(score_pairs(pairs, alone["mu"]), pairs.same).eer()
        assert stored["eer_of_others"][name] == pytest.approx(eer)
    first, second, whole, student = json.loads((out / "report.json").read_text())["sizes"].values()
    assert whole["weights"] == first["weights"] + second["weights"]
    assert f"<td>{1 - student['macs'] / whole['macs']:.1%}</td>" in page


def test_a_model_without_kappa_gets_the_figures_that_apply(data, trained, tmp_path, undrawn):
    result("pairs", data / "test", "--out", tmp_path / "p.txt", "--count", 20)
    command = "report", trained.first, data / "test", "--pairs", tmp_path / "p.txt", "--out"
    done = result(*command, tmp_path / "out")
    assert list(done["results"]) == ["cosine"] and done["results"]["cosine"]["pairs"] == 20
    assert [path[len(str(tmp_path)) + 13 : -4] for path in done["figures"]] == [
        "roc",
        "det",
        "rejection",
        "sizes",
    ]
    assert "lies inside" in refusal(*command, data / "test/report")
    assert "no logged losses" in refusal(*command, tmp_path / "out", "--logs", data)


def test_an_ensemble_is_reported_on_a_bin_whose_people_are_inferred(
    data, trained, tmp_path, undrawn
):
    order = [(p, 0, p, 1) for p in range(20, 25)] + [(p, 0, p + 1, 1) for p in range(20, 24)] * 2
    files = [data / f"test/p{p}/{n}.png" for pair in order for p, n in (pair[:2], pair[2:])]
    content = [file.read_bytes() for file in files], [a == b for a, _, b, _ in order]
    (tmp_path / "x.bin").write_bytes(pickle.dumps(content))
    done = result("report", *trained.members, tmp_path / "x.bin", "--out", tmp_path / "out")
    assert done["results"]["mls"]["people"] == 5 and len(done["figures"]) == 10


def test_uncertainty_for_each_image_and_against_non_faces(data, trained, tmp_path):
    for number, image in enumerate(np.random.default_rng(0).integers(256, size=(9, 4, 4, 3))):
        save(tmp_path / f"things/={number}.png", image.astype(np.uint8).repeat(28, 0).repeat(28, 1))

    def measure(folder, *flags):
        done = result(
            "uncertainty",
            *trained.members,
            folder,
            "--out",
            tmp_path / "u.csv",
            "--samples",
            2000,
            *flags,
        )
        with (tmp_path / "u.csv").open() as file:
            rows = list(csv.DictReader(file))
        names = [row.pop("name") for row in rows]
        return done, names, {key: np.array([float(row[key]) for row in rows]) for key in rows[0]}

    _, names, things = measure(tmp_path / "things")
    assert names[0] == "'=0.png"
    done, _, faces = measure(data / "test", "--non-faces", tmp_path / "things")
    members = [embed(load_model(path), data / "test", flip=False) for path in trained.members]
    mu, kappa = (torch.tensor(np.stack([m[k] for m in members], 1)) for k in ("mu", "kappa_raw"))
    for key, wanted in vmf.decompose(mu, kappa, 2000)._asdict().items():
        assert np.allclose(faces[key], wanted, atol=1e-4)
    degrees = (mu[:, 0] * mu[:, 1]).sum(-1).acos().rad2deg()
    assert np.allclose(faces["pairwise_degrees"], degrees, atol=1e-2)
    assert np.allclose(faces["kappa"], vmf.fuse(mu, kappa, "mean")[1], rtol=1e-5)
    for key, found in done["non_faces"]["by"].items():
        values = np.r_[things[key], faces[key]] * (-1 if key in ("kappa", "norm") else 1)
        assert found["auroc"] == pytest.approx(roc_auc_score(np.arange(34) < 9, values))
    assert len(done["non_faces"]["by"]) == 5
    assert "two members" in refusal(
        "uncertainty", trained.student, data / "test", "--out", tmp_path / "u.csv"
    )
