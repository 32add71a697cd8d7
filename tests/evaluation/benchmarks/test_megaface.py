import json
import struct

import numpy as np
import pytest
from helpers import benchmark, refusal, result, score_pairs
from processes import distributed
from references import save, similarity, some_faces, tar_at, unit

from mmhyperface.evaluation.benchmarks.megaface.files import read_noise
from mmhyperface.evaluation.benchmarks.megaface.scan import DistractorScan
from mmhyperface.evaluation.stats.summary import Reading
from mmhyperface.io import embeddings
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.scorers import MLS, Cosine
from mmhyperface.structures.embedding import FaceEmbedding


def test_megaface_from_crops_equals_a_plain_loop(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "_ROWS_A_BLOCK", 7)
    faces = some_faces(None, 13, 3)
    probes = {f"P {p}/P {p}_{n}.png": faces[p][n] for p in range(4) for n in range(3)}
    others = {f"{p}/{p}@N0/{n}_0.png": faces[p][n] for p in range(4, 13) for n in range(3)}
    others.update({"0/0@N0/9_0.png": faces[0][0], "1/1@N0/9_0.png": faces[1][0]})
    vectors = {}
    for name, images in dict(facescrub=probes, megaface=others).items():
        for path, image in images.items():
            save(tmp_path / f"{name}_images" / path, image)
        result(
            "embed", trained.student, tmp_path / f"{name}_images", "--out", tmp_path / f"{name}.npz"
        )
        e = np.load(tmp_path / f"{name}.npz")
        vectors.update(zip(e["names"], e["mu"] * e["kappa"][:, None].astype(float), strict=True))
    contents = dict(
        probe_list=json.dumps(dict(path=list(probes), id=[name[:3] for name in probes])),
        distractor_list=json.dumps(dict(path=list(others)[:-1])),
        probe_noise="# noisy\nP_2_1.jpg\n",
        distractor_noise="# noisy\n7\tsomewhere/0/0@N0/9_0.jpg\n",
    )
    names = "p.json", "d.json", "facescrub_noises.txt", "megaface_noises.txt"
    files = {key: tmp_path / name for key, name in zip(contents, names, strict=True)}
    for key, content in contents.items():
        files[key].write_text(content)
    clean = [vectors[f"P 2/P 2_{n}.png"] for n in (0, 2)]
    vectors["P 2/P 2_1.png"] = unit(sum(map(unit, clean))) * np.linalg.norm(clean, axis=1).mean()
    command = "score", tmp_path / "facescrub.npz", "--megaface", tmp_path / "megaface.npz"
    command += tuple(x for key, path in files.items() for x in (f"--{key.replace('_', '-')}", path))

    options = [f"test_evaluator.{key}={files[key]}" for key in ("probe_list", "distractor_list")]
    config, model, *flags = benchmark("megaface", trained.student, tmp_path, *options)
    # 41 images on two processes: the sampler repeats one.
    figures = distributed(2, "test", config, model, *flags)[0]

    for score in ("cosine", "mls"):
        against = {
            p: [similarity(vectors[p], vectors[d], score == "mls") for d in list(others)[:-2]]
            for p in probes
        }
        mates = [(p, q) for p in probes for q in probes if p != q and p[:3] == q[:3]]
        genuine = [similarity(vectors[p], vectors[q], score == "mls") for p, q in mates]
        rank = np.mean([s >= max(against[p]) for s, (p, _) in zip(genuine, mates, strict=True)])
        scores = np.concatenate([genuine, *against.values()])
        found = result(*command, "--similarity", score, "--write-features", tmp_path / "out")
        assert (found["distractors"], found["noisy_probes"], found["noisy_distractors"]) == (
            27,
            1,
            1,
        )
        assert found["rank"]["1"] == figures[f"{score}/rank1"] == rank
        tar = tar_at(scores, np.arange(len(scores)) < 24, 0.01)
        assert found["tar_at_far"]["1e-02"] == figures[f"{score}/tar@far=1e-02"] == tar
        assert found["tar_at_far"]["1e-06"] is None
    details = json.loads(next(tmp_path.glob("work/*/test.json")).read_text())
    assert details["mls"]["distractors"] == 27

    assert len(list(tmp_path.glob("out/**/*.bin"))) == 12 + 28
    for name, mark in (("facescrub/P 2/P 2_1.png", 0), ("megaface/0/0@N0/9_0.png", 100)):
        stored = (tmp_path / "out" / f"{name}_mmhyperface.bin").read_bytes()
        assert struct.unpack("<4i", stored[:16]) == (17, 1, 4, 5)
        wanted = [*unit(vectors[name.partition("/")[2]]), mark]
        assert np.allclose(np.frombuffer(stored[16:], "<f4"), wanted, atol=1e-6)


def test_a_case_worked_on_paper(tmp_path):
    """On a circle: a's probes at 0° and 30°, b's at 100° and 110°; distractors at 50° and 200°."""

    def store(name, names, degrees, **more):
        angles = np.radians(degrees)
        np.savez(tmp_path / name, names=names, mu=np.c_[np.cos(angles), np.sin(angles)], **more)

    store("p.npz", ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"], [0, 30, 100, 110], space_id="x")
    store("d.npz", ["1.jpg", "2.jpg"], [50, 200])
    command = "score", tmp_path / "p.npz", "--megaface", tmp_path / "d.npz"
    found = result(*command, "--fars", 0.125, 0.1)
    # Only the probe at 30° is nearer a distractor than its mate. One of the eight distractor
    # pairs may pass, that one, which leaves the threshold at 50° and accepts every mate.
    assert found["rank"] == {"1": 0.75} and found["tar_at_far"] == {"1.25e-01": 1.0, "1e-01": None}
    assert found["thresholds"]["1.25e-01"] == pytest.approx(np.cos(np.radians(50)))
    (tmp_path / "list.json").write_text('{"path": ["1.jpg", "3.jpg"]}')
    assert "path 2: 3.jpg is not among" in refusal(
        *command, "--distractor-list", tmp_path / "list.json"
    )
    store("d.npz", ["1.jpg", "../2.jpg"], [50, 200])
    assert "would lie outside" in refusal(*command, "--write-features", tmp_path / "out")
    store("d.npz", ["1.jpg", "2.jpg"], [50, np.nan])
    assert "d.npz: 2.jpg has a zero or non-finite mu" in refusal(*command)
    store("d.npz", ["1.jpg", "2.jpg"], [50, 200], space_id="y")
    assert "Embed both with one model" in refusal(*command)


@pytest.mark.parametrize("mls", [False, True])
def test_a_scan_that_keeps_few_scores_equals_scoring_all(mls):
    rng, people = np.random.default_rng(0), np.arange(40) // 4
    mu = rng.normal(size=(6040, 16))
    mu[:40] += 1.2 * rng.normal(size=(10, 16))[people]
    everyone = FaceEmbedding(mu, 30 * rng.lognormal(0, 0.1, 6040) if mls else None)
    scans = [
        DistractorScan(
            MLS() if mls else Cosine(), everyone.select(slice(40)), Reading([1e-3, 1e-4]), 6000
        )
        for _ in "ab"
    ]
    for scan, part in zip(scans, (slice(40, 2500), slice(2500, None)), strict=True):
        scan.add(everyone.select(part))
    scans[0].merge(scans[1])
    found = scans[0].measure(people).result()
    first, second = np.indices((40, 6040)).reshape(2, -1)
    scores = score_pairs(Pairs(first, second, first < 0), *everyone[:2]).reshape(40, 6040)
    mates = (people[:, None] == people) & ~np.eye(40, dtype=bool)
    hits = scores[:, :40] >= scores[:, 40:].max(axis=1, keepdims=True)
    assert 0 < found["rank"]["1"] == hits[mates].mean() < 1
    listed = np.r_[scores[:, :40][mates], scores[:, 40:].ravel()]
    for label, tar in found["tar_at_far"].items():
        assert tar == tar_at(listed, np.arange(len(listed)) < 120, float(label))
        assert (
            found["intervals"]["tar_at_far"][label][0]
            < tar
            < found["intervals"]["tar_at_far"][label][1]
        )


def test_the_real_noise_lists(face_data):
    folder = face_data / "protocols"
    probes = ["Aaron Eckhart/Aaron Eckhart_136.jpg", "Aaron Eckhart/Aaron Eckhart_13.jpg"]
    others = [f"Flickr/375/37531198@N00/4174611825_{n}.jpg" for n in (1, 77)]
    assert read_noise(folder / "facescrub_noises.txt", probes, 1).tolist() == [True, False]
    assert read_noise(folder / "megaface_noises.txt", others, 3).tolist() == [True, False]
