import numpy as np
import pytest
from helpers import refusal, result, run
from layouts import write

from mmhyperface.evaluation.stats.bootstrap import Scored
from mmhyperface.evaluation.stats.discard import error_against_discard
from mmhyperface.io.columns import read_score_columns
from mmhyperface.people.pairs import Pairs


@pytest.mark.parametrize(
    ("ties", "limit", "area", "ideal"),
    [
        (0, 0.2, 0.015407683721156818, 0.005),
        (5, 0.3, 0.025602457002457002, 0.005),
        (50, 1.0, 0.028443959376711035, 0.005),
    ],
)
def test_the_area_is_that_of_dasecs_quality_assessment_evaluation(ties, limit, area, ideal):
    """The figures are what its edc.py, at commit de84790, gave for these very pairs."""
    rng = np.random.RandomState(0)
    quality, sides, same = rng.rand(200), rng.randint(200, size=(2, 3000)), np.arange(3000) < 1000
    scores = rng.randn(3000) * 0.15 + same * (0.2 + 0.5 * quality[sides].min(axis=0))
    given = dict(q=(quality * ties).round() if ties else quality)
    scored = Scored(Pairs(*sides, same), scores, np.arange(200))
    found = error_against_discard(scored, given, 0, limit, 0.1)
    assert (found["pauc"]["q"], found["ideal_pauc"]) == pytest.approx((area, ideal), abs=1e-12)


def plain_area(cosines, same, quality, fmr, limit):
    highest = np.sort(cosines[~same])[::-1][int(fmr * (~same).sum())]
    wrong, quality, area = cosines[same] <= highest, quality[same], 0
    for level in np.unique(quality):
        start, end = np.minimum([(quality < level).mean(), (quality <= level).mean()], limit)
        area += (end - start) * wrong[quality >= level].mean()
    return wrong.mean(), area


def test_every_outside_column_is_measured_under_its_name(tmp_path):
    rng, person = np.random.default_rng(0), np.arange(60) // 4
    kappa, names = rng.lognormal(3, 0.7, 60), [f"p{p}/{n}.jpg" for n, p in enumerate(person)]
    mu = rng.normal(size=(15, 16))[person] + rng.normal(size=(60, 16)) * (9 / kappa[:, None]) ** 0.5
    mu /= np.linalg.norm(mu, axis=1, keepdims=True)
    columns = dict(kappa=kappa, norm=rng.uniform(9, 11, 60), sharp=rng.integers(4, size=60))
    columns.update({"q.kappa": rng.random(60), "other": rng.random(60)})
    np.savez(tmp_path / "e.npz", names=names, mu=mu, kappa=kappa, norm=columns["norm"])
    sides = np.stack(np.triu_indices(60, 1))
    same, cosines = np.equal(*person[sides]), (mu[sides[0]] * mu[sides[1]]).sum(axis=1)
    write(tmp_path / "pairs", zip(*np.array(names)[sides], same * 1, strict=True))
    rows = zip(names, columns["sharp"], columns["q.kappa"], strict=True)
    write(tmp_path / "q.csv", [*rows, ["no_face.jpg", "", ""]], ",", "name,sharp,kappa\n")
    write(tmp_path / "other.txt", zip(names, columns["other"], strict=True))
    command = "score", tmp_path / "e.npz", "--pairs", tmp_path / "pairs", "--similarity", "cosine"
    for name in ("q.csv", "other.txt"):
        command += "--outside-scores", tmp_path / name
    command += "--resamples", 20
    edc = result(*command, "--edc", "--fmr", 0.01, "--limit", 0.3)["edc"]
    assert edc["pauc"].keys() == columns.keys()
    for name, quality in columns.items():
        start, area = plain_area(cosines, same, quality[sides].min(axis=0), 0.01, 0.3)
        assert (edc["starting_error"], edc["pauc"][name]) == pytest.approx((start, area))
        assert edc["relative"][name] == pytest.approx(area / start / 0.3)
    low, high = edc["intervals"]["relative"]["kappa"]
    assert low < edc["relative"]["kappa"] < high < 1
    table = run(*command, "--rejection", "--edc", "--resamples", 2)[1]
    assert table.count("\nsharp ") == table.count("\nother ") == 2 and "outside" not in table
    assert "cannot set an FMR of 1e-05" in refusal(*command, "--fmr", 1e-5)
    assert "--limit must lie between" in refusal(*command, "--limit", 20)


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y\na.jpg,2,3",
        "Scores\nname\tx\ty\tunused\n-\t-\t-\na.jpg\t2\t3\t",
        ",name,x,y\n0,a.jpg,2,3",
        "x\ty\tname\n2\t3\ta.jpg",
    ],
)
def test_a_column_finds_its_heading(tmp_path, text):
    (tmp_path / "q").write_text(text)
    assert read_score_columns([tmp_path / "q"], ["a.jpg"], np.arange(1)) == dict(x=2, y=3)
