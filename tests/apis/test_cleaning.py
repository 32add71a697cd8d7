"""What an audit drops and relabels, and the set that it writes."""

import csv
import os
import pickle
import shutil
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import draw_face, refusal, result, train, weights, write_people
from layouts import bin_content
from sklearn.preprocessing import normalize as unit

from mmhyperface.apis import open_faces, pack
from mmhyperface.datasets.sources.att import read_att_faces
from mmhyperface.engine.validation import with_bins
from mmhyperface.io.files import claimed
from mmhyperface.people import cleaning
from mmhyperface.people.centers import label_evidence
from mmhyperface.people.copies import find_copies
from mmhyperface.scoring.evidence import evidence_by_labels
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.structures.embedding import FaceEmbedding

CENTERS = unit(np.random.default_rng(0).normal(size=(128, 256)))
CENTERS[ord("s")] = (CENTERS[ord("a")] + 2 * CENTERS[ord("s")]) / 5**0.5  # A sibling of a's.


def embedded(people, seed):
    noise = unit(np.random.default_rng(seed).normal(size=(len(people), 256)))
    return FaceEmbedding(unit(CENTERS[[*map(ord, people)]] + 0.5 * noise), np.ones(len(people)))


def cleaned(text, test=""):
    """Each word is a label and each letter a photo of that person. A capital repeats the last."""
    words, people = text.split(), text.replace(" ", "")
    labels = np.repeat(np.arange(len(words)), [*map(len, words)])
    faces = embedded(people.lower(), 1)
    photo = np.cumsum([letter.islower() for letter in people]) - 1
    faces = faces.select(np.flatnonzero([letter.islower() for letter in people])[photo])
    judge = evidence_by_labels(
        build_scorer("mls"), embedded("ABCDEFGHIJKLMNOPQRST", 2), np.arange(20)
    )
    own, other, nearest = label_evidence(faces.mu, faces.kappa.astype("f4"), labels, "cpu")
    done = cleaning.Cleaning(
        labels,
        faces.kappa,
        lambda rows: judge(faces.select(rows)),
        lambda n: np.random.default_rng(photo[n]).integers(256, size=(112, 112, 3), dtype="u1"),
        np.where(other > own, nearest, -1),
    )
    if test:
        done.drop_people_of(judge(embedded(test, 3)))
    after = ["".join(np.array([*people])[done.labels == n]) or "-" for n in range(len(words))]
    return " ".join(after), {cleaning.Reason(n).name for n in done.reasons if n}


@pytest.mark.parametrize("at_once", [2048, 4])
@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        ("aaa bb c sss", "aaa bb c sss", ""),
        ("aaab bb ccx", "aaa bbb cc", "wrong_label"),
        ("ab b", "a bb", "wrong_label"),
        ("aaas sss", "aaa ssss", "wrong_label"),
        ("aaaxx bbbbcc ccc", "aaa bbbb ccccc", "two_people"),
        ("aabbb bbbb", "aa bbbbbbb", "two_people"),
        ("aaaaabbb bb", "aaaaa bbbbb", "two_people"),
        ("a aaa bb a a a aa", "- aaaaaaaaa bb - - - -", "two_labels"),
        ("aaaax aaaaa", "- aaaaaaaaa", "two_labels wrong_label"),
        ("aaxXX bb", "aa bb", "copy wrong_label"),
        ("aaa Abb", "aaa bb", "copy"),
    ],
)
def test_each_label_keeps_one_person_and_each_person_one_label(
    before, after, reasons, at_once, monkeypatch
):
    monkeypatch.setattr(cleaning, "_AT_ONCE", at_once)
    assert cleaned(before) == (after, {*reasons.split()})


def test_a_test_sets_person_goes_from_under_every_label():
    assert cleaned("aaa bba a ccc", test="xay") == ("- bb - ccc", {"in_test_set"})


def test_two_labels_are_enough_to_learn_what_strangers_look_like():
    faces = embedded("a" * 200 + "bb", 0)
    both = evidence_by_labels(build_scorer("mls"), faces, np.arange(202) // 200)(faces)
    mate, stranger = both.ratios(torch.tensor([0, 0]), both, torch.tensor([1, 201]))
    assert mate > 0 > stranger


def test_copies_are_found_and_photos_of_one_sitting_are_not():
    by_person = groupby(read_att_faces(), lambda face: face[0].split("/")[0])
    people = [[crop for _, crop in own] for _, own in by_person]
    # A few of AT&T's sitters held so still that two frames cannot be told from copies.
    found = [len([*find_copies(own)]) for own in people]
    assert sum(found) <= 8
    for own in [own for own, count in zip(people, found, strict=True) if not count][::8]:
        move = cv2.getRotationMatrix2D((54, 58), 2, 1.03)
        small = cv2.resize(own[2], (48, 48), interpolation=cv2.INTER_AREA)
        copies = (
            own[0],
            own[1][:, ::-1],
            cv2.resize(small, (112, 112)),
            cv2.warpAffine(own[3], move, (112, 112)),
        )
        saved = (cv2.imencode(".jpg", copy, [cv2.IMWRITE_JPEG_QUALITY, 40])[1] for copy in copies)
        crops = [*own[:5], *(cv2.imdecode(data, cv2.IMREAD_COLOR) for data in saved)]
        assert list(find_copies(crops)) == [(5, 0), (6, 1), (7, 2), (8, 3)]


def rows_of(path):
    with open(path) as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("form", ["folder", "list", "pack", "landmarks", "latin-1"])
def test_a_config_trains_on_the_cleaned_set(form, data, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, flags = write_people(Path("my, faces"), range(5), 6), []
    cv2.imwrite(str(source / "p01/copy.jpg"), draw_face(1, 0)[:, ::-1, ::-1])
    shutil.copytree(source / "p02", "test")
    names = open_faces(source).names
    if form == "list":
        Path("list.txt").write_text("".join(f"{name} {7 + int(name[1:3])}\n" for name in names))
        source, flags = "list.txt", ["--data-root", source]
    elif form == "pack":
        source = Path(pack(source, "pack")["out"]).parent
    elif form == "landmarks":
        points = "38.3 51.7 73.5 51.5 56 71.7 41.5 92.4 70.7 92.2"
        Path("points.txt").write_text("".join(f"{name} {points}\n" for name in names))
        flags = ["--landmarks", "points.txt"]
    elif form == "latin-1":
        (source / "p04").rename(source / os.fsdecode(b"p04\xe9"))
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    done = result("audit", trained.student, source, *flags, "--test", "test", "--out", "out")
    assert all(path.read_bytes() == content for path, content in before.items())
    assert not any(Path(done[key]).stat().st_mode & 0o77 for key in ("sheet", "changes_sheet"))
    assert done["reasons"]["copy"] == 1 and len(rows_of(done["changes"])) == sum(
        done["reasons"].values()
    )
    clean = open_faces(done["clean"], done["data_root"])
    assert len(clean) == done["kept"] == 31 - done["dropped"]
    assert (
        {*clean.labels} == {int(row["number"]) for row in rows_of(done["labels"])} == {0, 1, 2, 3}
    )
    if form in ("folder", "pack"):
        where = dict(ann_file=done["clean"], data_root=done["data_root"] or str(source))
        settings = {"train_dataloader.dataset": where, "model.head.num_classes": None}
        assert len(weights(train(tmp_path / "a.py", data, **settings))["head.weight"]) == 4


def test_the_bins_beside_a_pack_still_validate_its_cleaned_list(tmp_path):
    images, same = bin_content()
    (tmp_path / "lfw.bin").write_bytes(pickle.dumps(([own.tobytes() for own in images], same)))
    dataset = dict(data_root=str(tmp_path), ann_file=str(tmp_path / "audit/clean.csv"))
    cfg, _ = with_bins(dict(validate_on_bins=True, train_dataloader=dict(dataset=dataset)))
    assert cfg["val_dataloader"]["dataset"]["sets"] == dict(lfw="lfw.bin")


def test_it_writes_over_neither_its_input_nor_another_run(data, trained, tmp_path):
    listed = tmp_path / "clean.csv"
    listed.write_text("".join(f"{data}/test/p2{n}/0.png,{n}\n" for n in range(2)))
    for sets in ([listed], [data / "test", "--test", listed]):
        assert "would write over" in refusal("audit", trained.student, *sets, "--out", tmp_path)
    with claimed(out := tmp_path / "out"):
        assert "Another run" in refusal("audit", trained.student, listed, "--out", out)
