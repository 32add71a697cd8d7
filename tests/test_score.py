import numpy as np
import pytest
from helpers import refusal, result
from sklearn.metrics import roc_curve

from mmhyperface.formats.faces import open_faces
from mmhyperface.formats.pair_lists import read_pairs


@pytest.fixture
def stored(tmp_path):
    """An .npz from elsewhere, and LFW's kind of list for it."""
    rng = np.random.default_rng(0)
    names = [f"lfw/P_{p}/P_{p}_{n:04}.png" for p in range(40) for n in (1, 2)]
    mu = rng.normal(size=(40, 8)).repeat(2, axis=0) + rng.normal(size=(80, 8))
    np.savez(tmp_path / "e.npz", names=names, mu=mu, kappa=rng.uniform(2, 50, 80))
    lines = [f"P_{p}\t1\t2\r\nP_{p}\t1\tP_{p - 1}\t2\r\n" for p in range(1, 31)]
    (tmp_path / "pairs.txt").write_text("10\t3\r\n" + "".join(lines), "utf-16")
    return tmp_path / "e.npz", "--pairs", tmp_path / "pairs.txt"


def test_a_foreign_file_is_scored_on_lfws_kind_of_list(stored):
    mu = np.load(stored[0])["mu"]
    mu /= np.linalg.norm(mu, axis=1, keepdims=True)
    scores = [mu[2 * p] @ mu[other] for p in range(1, 31) for other in (2 * p + 1, 2 * p - 1)]
    far, tar, _ = roc_curve([1, 0] * 30, scores, drop_intermediate=False)
    found = result("score", *stored, "--similarity", "cosine")
    assert found["pairs"] == 60 and 0.6 < found["accuracy"] < 1
    assert (
        found["tar_at_far"]["1e-01"] == tar[far <= 0.1].max()
        and found["tar_at_far"]["1e-04"] is None
    )
    by_default = result("score", *stored)
    assert by_default["similarity"] == "mls" and by_default != dict(found, similarity="mls")


def test_faults_in_either_file_are_named(stored):
    arrays, lines = dict(np.load(stored[0])), stored[2].read_text("utf-16").splitlines()
    stored[2].write_text("\n".join(lines[:-2]))
    assert "has 58 pairs, and its first line promises 60" in refusal("score", *stored)
    stored[2].write_text("\n".join([*lines[:-1], "P_1 1 P_77 1"]))
    assert "line 61: P_77/P_77_0001.jpg is not among" in refusal("score", *stored)
    np.savez(stored[0], names=arrays["names"], mu=arrays["mu"])
    assert "has no kappa" in refusal("score", *stored, "--similarity", "mls")
    np.savez(stored[0], names=arrays["names"].astype(object), mu=arrays["mu"])
    assert "array of str" in refusal("score", *stored)
    arrays["mu"][3, 0] = np.nan
    np.savez(stored[0], **arrays)
    assert "P_1_0002.png has a zero or non-finite mu" in refusal("score", *stored)


@pytest.mark.parametrize(
    ("protocol", "images", "half"),
    [
        ("lfw/pairs.txt", "lfw/images", 300),
        ("cfp/Protocol/Split/FP", "cfp/Data/Images", 350),
        ("cfp/Protocol/Split/FF", "cfp/Data/Images", 350),
    ],
)
def test_the_benchmarks_own_lists_give_their_folds(face_data, protocol, images, half):
    faces = open_faces(face_data / images)
    for names in (faces.names, [f"{images}/{name}" for name in faces.names]):
        pairs = read_pairs(face_data / protocol, names)
        assert pairs.same.tolist() == ([True] * half + [False] * half) * 10
        assert np.array_equal(faces.labels[pairs.first] == faces.labels[pairs.second], pairs.same)
        assert {"profile" in names[index] for index in pairs.second} == {protocol.endswith("FP")}
