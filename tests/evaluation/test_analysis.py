from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import refusal, result, run
from references import tar_at
from scipy.optimize import brentq
from sklearn.metrics import auc, roc_curve


@pytest.fixture
def case(tmp_path):
    """An honest κ, a norm that says nothing, and poor photos for people 10 to 19."""
    rng, person = np.random.default_rng(0), np.arange(80) // 4
    kappa = np.where(person < 10, 30, 8) * rng.lognormal(0, 0.7, 80)
    mu = rng.normal(size=(20, 16))[person] + rng.normal(size=(80, 16)) * (8 / kappa[:, None]) ** 0.5
    mu /= np.linalg.norm(mu, axis=1, keepdims=True)
    names, norm = [f"Zoë {p}/{n}.jpg" for n, p in enumerate(person)], rng.uniform(9, 11, 80)
    np.savez(tmp_path / "e.npz", names=names, mu=mu, kappa=kappa, norm=norm)
    first, second = rng.permutation(list(combinations(range(80), 2))).T
    same, scores = person[first] == person[second], (mu[first] * mu[second]).sum(axis=1)
    lines = (f"{names[a]},{names[b]},{s:d}\n" for a, b, s in zip(first, second, same, strict=True))
    (tmp_path / "pairs.csv").write_text("".join(lines), "utf-8")
    command = "score", tmp_path / "e.npz", "--pairs", tmp_path / "pairs.csv", "--resamples", 30
    return SimpleNamespace(**{**locals(), "command": (*command, "--similarity", "cosine")})


def eer(scores, same):
    far, tar, _ = roc_curve(same, scores, drop_intermediate=False)
    return brentq(lambda x: 1 - x - np.interp(x, far, tar), 0, 1)


@pytest.mark.parametrize("far", [None, 0.01])
def test_rejection_curves_equal_a_plain_loop(case, tmp_path, far):
    outside, path = case.kappa * case.norm**3, tmp_path / "detector.csv"
    lines = [
        f"{name};{value:.6f}".replace(".", ",").replace(",jpg", ".jpg")
        for name, value in zip(case.names, outside, strict=True)
    ]
    path.write_text("image;score\n" + "\n".join(lines[::-1]), "utf-16")
    command = *case.command, "--outside-scores", path, *(["--at-far", far] if far else [])
    found = result(*command)["rejection"]
    curves = found["ranked_by"]
    for name, confidence in dict(kappa=case.kappa, norm=case.norm, score=outside).items():
        errors = []
        for share in found["shares"]:
            dropped = np.argsort(confidence)[: round(80 * share)]
            left = ~np.isin(case.first, dropped) & ~np.isin(case.second, dropped)
            scores, same = case.scores[left], case.same[left]
            errors.append(1 - tar_at(scores, same, far) if far else eer(scores, same))
        assert curves[name]["same_pairs"][-1] == same.sum()
        assert curves[name]["errors"] == pytest.approx(errors, abs=1e-9)
        assert curves[name]["area"] == pytest.approx(auc(found["shares"], errors) / 0.5, abs=1e-9)
        low, high = curves[name]["intervals"]["area"]
        assert low < curves[name]["area"] < high
    area = {name: curve["area"] for name, curve in curves.items()}
    assert area["oracle"] < area["kappa"] < 0.7 * min(area["norm"], area["random"])
    path.write_text("\n".join(lines[1:]), "utf-8")
    assert "has no score for Zoë 0/0.jpg" in refusal(*command)


def test_groups_share_one_threshold_and_one_floor(case, tmp_path):
    lines = [f'"Zoe\u0308 {p}",{"studio" if p < 10 else "street"}\n' for p in range(19)]
    path = tmp_path / "groups.csv"
    path.write_text("person,group\n" + "".join(lines) + "Zoë 0/0.jpg,street\nNobody,x\n", "utf-8")
    command = *case.command, "--groups", path, "--at-far", 0.05
    found = result(*command)["groups"]
    group = np.array(["street"] + ["studio"] * 39 + ["street"] * 36 + ["(no group)"] * 4)
    accepted, kept = case.scores > found["threshold"], case.kappa >= np.sort(case.kappa)[16]
    assert accepted[~case.same].mean() == found["all"]["far"] == 0.05
    for name, figures in found["by_group"].items():
        own = group == name
        genuine = case.same & (own[case.first] | own[case.second])
        impostor = ~case.same & own[case.first] & own[case.second]
        assert figures["median_kappa"] == np.median(case.kappa[own])
        assert figures["rejected"] == pytest.approx(1 - kept[own].mean())
        assert figures["frr"] == pytest.approx(1 - accepted[genuine].mean())
        if name != "(no group)":
            left = impostor & kept[case.first] & kept[case.second]
            assert figures["far_after_rejection"] == pytest.approx(accepted[left].mean())
    studio, street = (
        found["by_group"][name]["intervals"]["rejected"] for name in ("studio", "street")
    )
    assert studio[1] < street[0] and found["by_group"]["(no group)"]["far"] is None
    _, table, log = run(*command)
    assert (
        "street" in table
        and "line 22: ['Nobody', 'x'] names no" in log
        and "4 images have none" in log
    )
    path.write_text("group;person\nstudio;Zoë 3\n", "utf-8")
    assert result(*command)["groups"]["by_group"]["studio"]["images"] == 4
    path.write_text("Zoë 1,a\nZoë 1,b\n", "utf-8")
    assert "line 2: an earlier line gave Zoë 1 another group" in refusal(*command)
    path.write_text("Nobody,a\n")
    assert "names none of the images" in refusal(*command)
