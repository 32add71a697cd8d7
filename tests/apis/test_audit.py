import csv
import shutil

import cv2
import numpy as np
import pytest
from helpers import refusal, result
from references import unit

from mmhyperface.apis import embed, load_model
from mmhyperface.people import centers


def test_swapped_labels_come_first_and_equal_a_plain_loop(data, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(centers, "_COSINES_AT_ONCE", 200)
    faces = shutil.copytree(data / "train", tmp_path / "faces")
    (faces / "p00/0.png").rename(faces / "p01/from_p00.png")
    (faces / "p05/1.png").rename(faces / "p09/from_p05.png")
    shutil.copytree(data / "test/p20", faces / "=1+1", ignore=shutil.ignore_patterns("[1-4].png"))
    (faces / "p03/bad.png").write_text("junk")
    command = "audit", trained.student, faces, "--out", tmp_path / "out"
    assert "bad.png is damaged" in refusal(*command)
    done = result(*command, "--skip-damaged")
    assert (done["images"], done["skipped"]) == (97, 1) and cv2.imread(done["sheet"]).shape[0] > 500
    with open(done["table"]) as file:
        *rows, single = csv.DictReader(file)
    assert {(r["name"], r["nearest_label"]) for r in rows[:2]} == {
        ("p01/from_p00.png", "p00"),
        ("p09/from_p05.png", "p05"),
    }
    assert (single["label"], single["disagreement"]) == ("'=1+1", "")
    (faces / "p03/bad.png").unlink()
    e = embed(load_model(trained.student), faces, flip=False)
    people, weighted = (
        np.array([n.split("/")[0] for n in e["names"]]),
        e["mu"] * e["kappa_raw"][:, None],
    )
    for rank, row in enumerate(rows, 1):
        (own,) = np.flatnonzero(e["names"] == row["name"])
        others = np.arange(97) != own
        logits = {
            p: weighted[own] @ unit(weighted[others & (people == p)].sum(0)) for p in set(people)
        }
        mine = logits.pop(row["label"])
        assert float(row["disagreement"]) == pytest.approx(max(logits.values()) - mine, abs=0.1)
        assert int(row["kappa_rank"]) == pytest.approx((e["kappa"] <= e["kappa"][own]).sum(), abs=1)
        assert int(row["disagreement_rank"]) == rank
