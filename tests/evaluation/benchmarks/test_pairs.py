import numpy as np
import pytest
from helpers import refusal, result, run, write_people
from sklearn.metrics import roc_curve

from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.pairs.lists import read_pairs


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
    stored[2].write_text("\n".join([*lines[:-1], "P_1\t1\tP_77\t1"]))
    assert "line 61: P_77/P_77_0001.jpg is not among" in refusal("score", *stored)
    np.savez(stored[0], names=arrays["names"], mu=arrays["mu"])
    assert "has no kappa" in refusal("score", *stored, "--similarity", "mls")
    np.savez(stored[0], names=arrays["names"].astype(object), mu=arrays["mu"])
    assert "array of str" in refusal("score", *stored)
    stored[2].write_text("\n".join(lines))
    arrays["mu"][3, 0] = np.nan
    np.savez(stored[0], **arrays)
    assert "P_1_0002.png has a zero or non-finite mu" in refusal("score", *stored)


@pytest.mark.slow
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
    # One list is read for images that have more leading folders than it gives.
    names = [f"{images}/{name}" for name in faces.names] if "FP" in protocol else faces.names
    pairs = read_pairs(face_data / protocol, names)
    assert pairs.same.tolist() == ([True] * half + [False] * half) * 10
    assert np.array_equal(faces.labels[pairs.first] == faces.labels[pairs.second], pairs.same)
    assert {"profile" in names[index] for index in pairs.second} == {protocol.endswith("FP")}


def test_a_result_records_its_settings_and_what_it_could_not_measure(stored):
    found = result("score", *stored, "--fars", 0.11, 0.001, "--far-rule", "below")
    assert found["far_reached"] == {"1.1e-01": 0.1, "1e-03": None} and found["people"] == 31
    assert found["settings"]["far_rule"] == "below" and found["settings"]["resamples"] == 200
    low, high = found["intervals"]["accuracy"]
    assert low < found["accuracy"] < high and found["intervals"]["tar_at_far"]["1e-03"] is None
    assert "too few pairs" in run("score", *stored)[1]
    assert result("score", *stored, "--resamples", 0)["intervals"] == {}


def test_flags_that_would_do_nothing_and_short_lists_are_refused(stored):
    assert "--use-norm goes with --ijb-templates" in refusal("score", *stored, "--use-norm")
    assert "--keep-raw" in refusal("score", *stored, "--mirror", "add")
    assert "holds no pairs" in refusal("score", stored[0])
    stored[2].write_text("P_1 1 2\nP_1 1 P_2 1\n" * 4)
    assert "pairs.txt: 4 same-person and 4 different-person pairs are too few for 10 folds" in (
        refusal("score", *stored)
    )


@pytest.mark.parametrize("first", ["P_1,1,#N/A", "P_1,,2", "2,1,P_1", "P_1 1 2"])
def test_a_spoilt_first_pair_of_lfws_kind_is_no_title(stored, first):
    stored[2].write_text(f"{first}\nP_2,1,2\nP_3,1,P_4,1\n")
    with pytest.raises(InputError, match=r"line 1: (cannot read|its delimiter)"):
        read_pairs(stored[2], np.load(stored[0])["names"])


def test_two_line_lists_are_dealt_into_folds_and_agedbs_minus_one_is_read(tmp_path):
    names, path = [f"{n}.jpg" for n in range(80)], tmp_path / "pairs.txt"
    lines = [f"{name} {n // 4 + 1 if n < 40 else 0}\r\n" for n, name in enumerate(names)]
    path.write_text("img label\r\n" + "".join(lines))
    pairs = read_pairs(path, names)
    assert pairs.first[:8].tolist() == [0, 2, 40, 42, 4, 6, 44, 46]
    assert pairs.same.tolist() == [True, True, False, False] * 10
    path.write_text("".join(lines[:5] + lines[6:]))
    with pytest.raises(InputError, match=r"line 7: .* is no pair"):
        read_pairs(path, names)
    path.write_text("0.jpg 1.jpg 1\n2.jpg 3.jpg -1\n")
    assert read_pairs(path, names).same.tolist() == [True, False]


def test_the_real_calfw_list_gives_its_folds(face_data):
    path = face_data / "protocols/pairs_CALFW.txt"
    lines = [line.split() for line in path.read_text().splitlines()]
    names = sorted({name for name, _ in lines})
    pairs = read_pairs(path, names)
    assert pairs.same.tolist() == ([True] * 300 + [False] * 300) * 10
    for fold, firsts in enumerate(pairs.first.reshape(10, 600), 1):
        assert [names[n] for n in firsts[:300]] == [n for n, k in lines[::2] if int(k) == fold]


def test_a_drawn_list_is_seeded_balanced_and_without_repeats(tmp_path):
    folder = write_people(write_people(tmp_path / "faces", range(8), 3), [9], 12)
    (folder / "p00").rename(folder / '#=Zoë, "0"')
    faces, texts = open_faces(folder), []
    for seed in (1, 1, 2):
        result("pairs", folder, "--out", tmp_path / "p.txt", "--count", 60, "--seed", seed)
        texts.append((tmp_path / "p.txt").read_text())
    assert texts[0] == texts[1] != texts[2]
    pairs = read_pairs(tmp_path / "p.txt", faces.names)
    assert np.array_equal(faces.labels[pairs.first] == faces.labels[pairs.second], pairs.same)
    assert pairs.same.reshape(10, 6).sum(axis=1).tolist() == [3] * 10
    assert len({frozenset(pair) for pair in zip(pairs.first, pairs.second, strict=True)}) == 60
    assert np.bincount(faces.labels[pairs.first[pairs.same]]).tolist() == [3] * 8 + [6]
    assert "only 180 balanced pairs" in run("pairs", folder, "--out", tmp_path / "p.txt")[2]
    assert "Ten folds need" in refusal("pairs", folder, "--out", tmp_path / "p.txt", "--count", 5)


def test_a_packs_keys_serve_in_pair_lists_and_score_files(data, trained, tmp_path):
    pack, stored = result("pack", data / "test", "--out", tmp_path)["out"], tmp_path / "e.npz"
    result("embed", trained.student, pack, "--out", stored)
    result("pairs", pack, "--out", path := tmp_path / "p.txt", "--count", 60)
    e = np.load(stored)
    scores = zip(e["names"], e["kappa"], strict=True)
    (tmp_path / "s.csv").write_text("key,score\n" + "".join(f"{n},{k}\n" for n, k in scores))
    command = "score", stored, "--pairs", path, "--outside-scores", tmp_path / "s.csv"
    found = result(*command, "--resamples", 0)
    curves = found["rejection"]["ranked_by"]
    assert found["pairs"] == 60 and found["eer"] < 0.3 and curves["score"] == curves["kappa"]
    rows = [line.split() for line in path.read_text().splitlines()]
    path.write_text("same a b\n" + "".join(f"{same} {a} {b}\n" for a, b, same in rows))
    assert result(*command, "--resamples", 0) == found
