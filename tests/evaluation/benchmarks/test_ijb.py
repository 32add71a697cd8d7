from collections import defaultdict

import numpy as np
import pytest
from helpers import benchmark, refusal, result, run
from layouts import lay_out_ijb, write
from references import save, similarity, some_faces, tar_at, unit

from mmhyperface.apis import load_model
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.io import embeddings, text
from mmhyperface.models.storage import save_recognizer


def flags(files):
    return [x for k, v in files.items() for x in (f"--ijb-{k}", *np.atleast_1d(v))]


def pooled(rows, vector_of):
    media = defaultdict(lambda: defaultdict(list))
    for name, template, medium in rows:
        media[template][medium].append(vector_of(name).astype(float))
    return {t: sum(np.mean(own, axis=0) for own in each.values()) for t, each in media.items()}


def search(vectors, gallery, probes, mls):
    """Return how many enrolled probes are first, how many there are, and the TPIR at 0.1."""
    best = {p: max((similarity(vectors[p], vectors[g], mls), g) for g in gallery) for p in probes}
    enrolled = [p for p in probes if p // 10 * 10 in gallery]
    others = sorted((best[p][0] for p in probes if p not in enrolled), reverse=True)
    first = [p for p in enrolled if best[p][1] // 10 == p // 10]
    found = sum(best[p][0] > others[len(others) // 10 - 1] for p in first)
    return len(first), len(enrolled), found / len(enrolled) if len(others) >= 10 else None


def test_ijb_c_from_photos_equals_a_plain_loop(real, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "_ROWS_A_BLOCK", 7)
    faces = some_faces(real, 10, 5)
    ijb, stored = lay_out_ijb(tmp_path, faces), tmp_path / "e.npz"
    aligned = open_faces(tmp_path / "loose_crop", landmarks=ijb.points)
    assert np.abs(aligned.read(0).astype(int) - faces[0][0])[4:-4, 4:-4].mean() < 4
    source = tmp_path / "loose_crop", "--landmarks", ijb.points
    (raw := load_model(trained.student)).take_fit({})
    save_recognizer(tmp_path / "raw.pth", raw)
    result("embed", tmp_path / "raw.pth", *source, "--keep-raw", "--out", stored)
    e = {
        key: dict(zip(np.load(stored)["names"], np.atleast_1d(value), strict=False))
        for key, value in np.load(stored).items()
    }
    insightface = "--mirror", "add", "--use-norm", "--detector-scores", ijb.points
    command, wanted = ("score", stored, *flags(ijb.files), "--resamples", 2), {}
    for score, options, vector_of in [
        ("cosine", [], lambda n: e["mu"][n]),
        ("mls", [], lambda n: e["kappa"][n] * e["mu"][n]),
        ("cosine", ["--pooling", "fusion"], lambda n: e["kappa"][n] * e["mu"][n]),
        ("cosine", ["--use-norm"], lambda n: e["norm"][n] * e["mu"][n]),
        ("mls", ["--mirror", "none"], lambda n: e["kappa_image"][n] * unit(e["raw_image"][n])),
        (
            "cosine",
            insightface,
            lambda n: (e["raw_image"][n] + e["raw_mirror"][n]) * ijb.weights[n],
        ),
    ]:
        vectors, mls = pooled(ijb.rows, vector_of), score == "mls"
        scores = np.array([similarity(vectors[a], vectors[b], mls) for a, b, _ in ijb.pairs])
        same = np.array([label for *_, label in ijb.pairs], dtype=bool)
        found = result(*command, "--similarity", score, *options)
        assert found["pairs"] == 200 and found["tar_at_far"]["1e-03"] is None
        assert found["tar_at_far"]["1e-01"] == tar_at(scores, same, 0.1)
        assert found["thresholds"]["1e-01"] == pytest.approx(np.sort(scores[~same])[-19], abs=1e-4)
        plain = [search(vectors, gallery, ijb.probes, mls) for gallery in ijb.galleries]
        each = found["identification"]["galleries"].values()
        assert [(g["rank"]["1"], g["tpir_at_fpir"]["1e-01"]) for g in each] == [
            (first / enrolled, tpir) for first, enrolled, tpir in plain
        ]
        assert found["identification"]["rank"]["1"] == pytest.approx(
            (plain[0][0] + plain[1][0]) / 20
        )
        wanted.setdefault(score, found)

    options = "test_evaluator.analysis.rejection=True", "test_evaluator.resamples=0"
    figures = result("test", *benchmark("ijbc", tmp_path / "raw.pth", tmp_path, *options))
    for score, found in wanted.items():
        assert figures[f"ijbc/{score}/tar@far=1e-01"] == found["tar_at_far"]["1e-01"]
        assert figures[f"ijbc/{score}/rank1"] == found["identification"]["rank"]["1"]
        assert (
            figures[f"ijbc/{score}/rejection_area@by=oracle"]
            <= figures[f"ijbc/{score}/rejection_area@by=random"]
        )


def test_ijb_a_from_crops_equals_a_plain_loop(trained, tmp_path):
    rows = []
    for person, images in enumerate(some_faces(None, 8, 4)):
        for number, image in enumerate(images):
            # Everybody's first crop comes from one group photo.
            name = f"img/{person if number else 0}{number}.png"
            save(tmp_path / "crops" / str(person) / name, image)
            rows.append((10 * person + max(0, number - 1), person, name, f"m{number}", "", 5))
    result("embed", trained.student, tmp_path / "crops", "--out", tmp_path / "e.npz")
    e = np.load(tmp_path / "e.npz")
    mu = dict(zip(e["names"], e["mu"], strict=True))
    vectors = pooled([(f"{p}/{name}", t, m) for t, p, name, m, *_ in rows], mu.get)
    header, tars, ranks = "TEMPLATE_ID,SUBJECT_ID,FILE,MEDIA_ID,FRAME,FACE_X\n", [], []
    for split, people in ((1, range(6)), (2, range(2, 8))):
        own = [row for row in rows if row[1] in people]
        gallery, probes = [10 * p for p in people], [10 * p + n for p in people for n in (1, 2)]
        pairs = [(g, p) for g in gallery for p in probes]
        verify, searching = (tmp_path / f"IJB-A_{kind}_sets/split{split}" for kind in ("11", "1N"))
        write(verify / f"verify_metadata_{split}.csv", own, ",", header)
        write(verify / f"verify_comparisons_{split}.csv", pairs, ",")
        for name, templates in dict(gallery=gallery[:4], probe=probes).items():
            lines = [row for row in own if row[0] in templates]
            write(searching / f"search_{name}_{split}.csv", lines, ",", header)
        scores = [similarity(vectors[a], vectors[b], False) for a, b in pairs]
        tars.append(tar_at(scores, [a // 10 == b // 10 for a, b in pairs], 0.1))
        ranks.append(search(vectors, gallery[:4], probes, False)[0] / 8)
    command = "score", tmp_path / "e.npz", "--ijba", tmp_path, "--similarity", "cosine"
    command += "--resamples", 5
    found = result(*command, "--rejection", "--edc", "--fmr", 0.1, "--plots", tmp_path / "plots")
    assert found["tar_at_far"]["1e-01"] == pytest.approx(np.mean(tars)) and found["pairs"] == 144
    assert found["identification"]["rank"]["1"] == pytest.approx(np.mean(ranks))
    assert found["rejection"]["pairs"] == 288
    assert {p.stem for p in tmp_path.glob("plots/*.png")} == {"roc", "det", "rejection", "edc"}
    assert "search_gallery_2 Rank 1" in run(*command)[1]
    names = [name.partition("/")[2] for name in e["names"]]
    first = np.unique(names, return_index=True)[1]
    np.savez(tmp_path / "e.npz", names=np.array(names)[first], mu=e["mu"][first])
    assert "line 6: img/00.png shows subjects 0 and 1" in refusal(*command)


@pytest.fixture
def on_paper(tmp_path):
    """Template 1 is a video of three frames along x and a photo along y: (1, 1), not (3, 1)."""
    mu = [(1, 0, 0)] * 3 + [(0, 1, 0), (0.6, 0.8, 0), (1, 0, 0), (0, 0, 1)]
    names, kappa = [f"{n}.jpg" for n in range(7)], [3, 3, 3, 4, 5, 5, 5]
    np.savez(tmp_path / "e.npz", names=names, mu=mu, kappa=kappa)
    rows = zip(names, [1, 1, 1, 1, 2, 3, 4], [1, 1, 1, 2, 3, 4, 5], strict=True)
    files = dict(
        templates=write(tmp_path / "templates.txt", rows),
        pairs=write(tmp_path / "pairs.txt", [(1, 2, 1), (1, 3, 0), (1, 4, 0)]),
    )
    return files, ("score", tmp_path / "e.npz", *flags(files), "--fars", 0.5, "--resamples", 2)


def test_a_case_worked_on_paper(on_paper):
    files, command = on_paper
    write(files["pairs"], [(1, 2, 1), (1, 3, 0), (1, 3, 0)])

    def impostor(*options):
        return result(*command, *options)["thresholds"]["5e-01"]

    def log_c(kappa):
        return np.log(kappa / (4 * np.pi * np.sinh(kappa)))

    assert impostor("--similarity", "cosine") == pytest.approx(0.5**0.5)
    # Fused, template 1 is (3, 4): κ 5, at a cosine of 0.6 to template 3, which is (5, 0).
    assert impostor("--similarity", "cosine", "--pooling", "fusion") == pytest.approx(0.6)
    assert impostor() == pytest.approx(2 * log_c(5) - log_c(80**0.5))
    assert impostor("--reduce", "mean") == pytest.approx(log_c(2.5) + log_c(5) - log_c(46.25**0.5))
    assert impostor("--pooling", "mean") == pytest.approx(
        2 * log_c(5) - log_c((50 + 50 * 0.5**0.5) ** 0.5)
    )


def test_a_search_worked_on_paper(tmp_path):
    """On a circle: subjects 1 and 2 are enrolled at 0° and 90°, and twenty strangers are not."""
    mates, strangers = {5: 1, 25: 1, 50: 1, 80: 2}, [-8, -20, *range(150, 168)]
    angles, subjects = (
        np.radians([0, 90, *mates, *strangers]),
        [1, 2, *mates.values(), *range(3, 23)],
    )
    names = [f"{n}.jpg" for n in range(26)]
    np.savez(tmp_path / "e.npz", names=names, mu=np.c_[np.cos(angles), np.sin(angles)])
    files = dict(
        templates=write(tmp_path / "t.txt", [(name, n, n) for n, name in enumerate(names)]),
        galleries=write(tmp_path / "g.csv", [*enumerate(subjects)][:2], ","),
        probes=write(tmp_path / "p.csv", [*enumerate(subjects)][2:], ","),
    )
    found = result("score", tmp_path / "e.npz", *flags(files))["identification"]
    # The mate at 50° is nearer the other subject. The second nearest stranger, 20° away, sets the
    # threshold, which the stranger at 8° passes and the mate at 25° does not.
    assert found["rank"] == {"1": 0.75, "5": 1, "10": 1}
    assert found["tpir_at_fpir"] == {"1e-01": 0.5, "1e-02": None, "1e-03": None}
    assert found["fpir_reached"]["1e-01"] == 0.05


@pytest.mark.parametrize("block_bytes", [4, 1 << 20])
def test_lists_as_people_save_them_and_their_faults(on_paper, monkeypatch, block_bytes):
    monkeypatch.setattr(text, "_BLOCK_SIZE", block_bytes)
    files, command = on_paper
    wanted = result(*command)
    for saved, encoding in [
        ("t1;t2;label\r\n1;2;1\r\n\r\n1;3;0\r\n1;4;0", "utf-16"),
        ('"1","2","1"\n# note\n1,3,0\n1.0,4.0,0.0\n', "utf-8-sig"),
    ]:
        files["pairs"].write_text(saved, encoding)
        assert result(*command) == wanted
    for saved, fault in [
        ("a b c\n1 2 1\n\n1 9 0\n", "line 4: template 9 has no images"),
        ("1 2 1\n1 3\n1 4 0\n", "line 2: cannot read ['1', '3']"),
        ("1 2 1\n1 3 2\n", "line 2: the label is 2"),
        ("1 2 1\n", "pairs.txt: There are 1 same-person and 0"),
    ]:
        files["pairs"].write_text(saved)
        assert fault in refusal(*command)
    files["templates"].write_text("0.jpg 1 1\n9.jpg 2 2\n")
    assert "templates.txt, line 2: 9.jpg is not among" in refusal(*command)
