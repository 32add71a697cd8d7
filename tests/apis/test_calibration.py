import json
import runpy
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import ROOT, refusal, result, run, score_pairs
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from mmhyperface.apis import FaceInferencer, load_model
from mmhyperface.errors import InputError
from mmhyperface.people.pairs import all_pairs
from mmhyperface.scoring.decisions import calibration_error, fit_decision
from mmhyperface.scoring.scorer import Decision
from mmhyperface.scoring.scorers import MLS, Cosine
from mmhyperface.structures.embedding import FaceEmbedding

log_ratio = runpy.run_path(ROOT / "examples/onnx_verify.py")["log_ratio"]


def test_a_rule_holds_on_new_people_and_equals_logistic_regression():
    def people(seed):
        rng, labels = np.random.default_rng(seed), np.arange(800) // 4
        kappa = 16 * rng.lognormal(0, 0.4, 800)
        noise = rng.normal(size=(800, 16)) * (12 / kappa[:, None]) ** 0.5
        return FaceEmbedding(rng.normal(size=(200, 16))[labels] + noise, kappa), labels

    half = np.arange(800) < 400
    found = fit_decision([(half, MLS()), (~half, MLS())], *people(0), far=0.01, reject=0.1)
    rule, held = Decision(*(found[key] for key in Decision._fields)), found["held_out"]
    assert held["intervals"]["far"][0] < 0.01 < held["intervals"]["far"][1]
    assert held["calibration_error"] < 0.03 and held["rejected"] == 0.1
    assert held["tar_poor"] < held["tar_mixed"] < held["tar_good"]
    vectors, labels = people(1)
    pairs = all_pairs(labels[kept := vectors.kappa >= rule.kappa_floor])
    scores = score_pairs(pairs, *vectors.select(kept)[:2])
    assert (scores[~pairs.same] > rule.threshold).mean() == pytest.approx(0.01, 0.2)
    wanted = LogisticRegression(C=1e9, class_weight="balanced").fit(scores[:, None], pairs.same)
    gaps = rule.probability(scores) - wanted.predict_proba(scores[:, None])[:, 1]
    assert np.abs(gaps).max() < 0.05  # It was fitted on other people.


def test_a_far_is_refused_where_many_pairs_come_from_few_people():
    faces, half = (
        FaceEmbedding(np.random.default_rng(0).normal(size=(400, 16))),
        np.arange(400) < 200,
    )
    with pytest.raises(InputError, match=r"10 people, .* needs 46 people.* --far 0.03 or more"):
        fit_decision([(half, Cosine()), (~half, Cosine())], faces, np.arange(400) // 40, 1e-3, 0)


def test_the_calibration_error_matches_scikit_learns_bins():
    probability, same = np.random.default_rng(0).random(400), np.arange(400) % 2 == 0
    gaps = np.abs(np.subtract(*calibration_curve(same, probability, n_bins=10)))
    wanted = np.average(gaps, weights=np.histogram(probability, 10, (0, 1))[0])
    assert calibration_error(probability, same) == pytest.approx(wanted)


@pytest.mark.parametrize("flip", [True, False])
def test_verify_decides_as_the_calibration_reported(calibrated, flip):
    inferencer, files = (
        FaceInferencer(calibrated.model, flip=flip),
        sorted(calibrated.faces.glob("*/*")),
    )
    rule = calibrated.calibration["with_mirror" if flip else "without_mirror"]
    faces = dict(zip(files, inferencer(files), strict=True))
    usable = [path for path in files if faces[path]["kappa"] >= rule["kappa_floor"] * (1 - 1e-6)]
    assert len(usable) == 90
    counts, examples, ratio = Counter(), {}, calibrated.calibration["ratio"]
    for a, b in combinations(files[::2] + files[1:20:2], 2):
        sides = (np.array([faces[x][key] for x in (a, b)], float) for key in ("mu", "kappa_raw"))
        score = log_ratio(ratio, *sides)
        likely = rule["slope"] * score + rule["intercept"] >= 0
        kind = "same" if score > rule["threshold"] else "unsure" if likely else "different"
        kind = kind if a in usable and b in usable else "poor"
        counts[kind, a.parent == b.parent] += 1
        examples[kind] = a, b, score
    strangers = sum(counts[kind, False] for kind in ("same", "unsure", "different"))
    assert 0.001 < counts["same", False] / strangers < 0.02
    assert len(examples) == 4
    for kind, (a, b, score) in examples.items():
        found = result("verify", calibrated.model, a, b, *["--no-flip"] * (not flip))
        assert found["decision"] == kind.replace("poor", "unsure")
        assert ("under the floor" in found["reason"]) == (kind == "poor")
        assert found["score"] == pytest.approx(score, rel=1e-5, abs=0.05)
        assert found["cosine"] == pytest.approx(faces[a]["mu"] @ faces[b]["mu"], abs=1e-5)
        assert found["kappa"] == pytest.approx([faces[a]["kappa"], faces[b]["kappa"]], rel=1e-4)


def test_a_calibration_serves_only_its_own_model(calibrated, trained, data, tmp_path):
    images, path = sorted(calibrated.faces.glob("p100/*"))[:2], tmp_path / "c.json"
    command = "calibrate", *trained.members, calibrated.faces, "--far", 0.01, "--out"
    assert ".json" in refusal(*command, tmp_path / "c.pth")
    assert "Asked" in run(*command, path)[1]
    found = result("verify", *trained.members[::-1], *images, "--calibration", path)
    assert found["threshold"] == json.loads(path.read_text())["with_mirror"]["threshold"]
    assert "other weights of the same space" in refusal(
        "verify", trained.student, *images, "--calibration", path
    )
    checkpoint = torch.load(calibrated.model)
    checkpoint["mmhyperface"]["space_id"] = "elsewhere"
    torch.save(checkpoint, tmp_path / "other.pth")
    assert "space elsewhere" in refusal("verify", tmp_path / "other.pth", *images)
    path.write_text('{"format_version": 1}')
    assert "no whole calibration" in refusal(
        "verify", trained.student, *images, "--calibration", path
    )
    result(
        "align",
        calibrated.model,
        "--to",
        trained.first,
        "--data",
        data / "train",
        "--out",
        tmp_path / "a.pth",
    )
    assert load_model(tmp_path / "a.pth").calibration is None


def test_calibrating_again_starts_afresh_and_an_earlier_model_gains_the_ratio(calibrated, tmp_path):
    flags = calibrated.faces, "--far", 0.01, "--reject", 0.25, "--out", tmp_path / "c.pth"
    assert result("calibrate", calibrated.model, *flags)["ratio"] == calibrated.calibration["ratio"]
    checkpoint = torch.load(calibrated.model)
    del checkpoint["mmhyperface"]["ratio"], checkpoint["mmhyperface"]["calibration"]
    torch.save(checkpoint, earlier := tmp_path / "earlier.pth")
    assert load_model(earlier).scorer.name == "mls"
    assert "both poor" in run("calibrate", earlier, *flags)[1]
    assert load_model(tmp_path / "c.pth").scorer.name == "llr"


def test_without_a_calibration_or_a_kappa(calibrated, trained, tmp_path):
    images = sorted(calibrated.faces.glob("p100/*"))[:2]
    found = result("verify", trained.first, *images)
    assert (found["decision"], found["kappa"], found["score"]) == (
        "unsure",
        [None] * 2,
        found["cosine"],
    )
    assert result("quality", trained.student, images[0])["photos"][0]["usable"] is None
    command = "calibrate", trained.first, calibrated.faces, "--out", tmp_path / "c.pth", "--far"
    assert result(*command, 0.01)["similarity"] == "cosine"
    assert result("verify", tmp_path / "c.pth", images[0], images[0])["decision"] == "same"
    assert "cannot set a FAR of 1e-06" in refusal(*command, 1e-6)
    assert "gone.jpg" in refusal("verify", trained.first, images[0], tmp_path / "gone.jpg")
