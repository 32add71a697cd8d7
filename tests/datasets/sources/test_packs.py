import io
import pickle
import shutil
import struct
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import draw_face, refusal, result, write_config
from PIL import Image
from torch.utils.data import DataLoader

from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.sources import packs
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.datasets.sources.packs import write_pack
from mmhyperface.datasets.sources.recordio import MAGIC, RecordFile, read_index, write_record
from mmhyperface.errors import InputError
from mmhyperface.io import text

PEOPLE = ["Abdullah_Gul", "Adrien_Brody", "Ahmed_Chalabi", "Ai_Sugiyama"]


@pytest.fixture
def pack(data, tmp_path):
    result("pack", data / "train", "--out", tmp_path / "pack")
    return tmp_path / "pack/train.rec"


@pytest.mark.parametrize("name", ["headed", "flat_from_1", "flat_array_labels"])
def test_mxnets_packs_hold_the_original_faces(face_data, name):
    faces = open_faces(face_data / "packs" / name / "train.rec")
    assert faces.labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3] and faces.num_classes == 4
    for index in range(12):
        original = open_faces(face_data / "lfw/images" / PEOPLE[index // 3]).read(index % 3)
        assert np.array_equal(faces.read(index), original)
    assert struct.pack("<I", MAGIC) in faces.encoded(2)


def test_our_pack_equals_mxnets_byte_for_byte(face_data, tmp_path):
    result("pack", face_data / "packs/flat_array_labels", "--out", tmp_path)
    for name in ("train.rec", "train.idx", "property"):
        assert (tmp_path / name).read_bytes() == (face_data / "packs/headed" / name).read_bytes()


def test_records_survive_the_magic_number_anywhere(tmp_path):
    rng, magic = np.random.default_rng(0), struct.pack("<I", MAGIC)
    pieces = [magic, magic, b"abcd", b"x", b"yz"]
    payloads = [
        b"".join(pieces[i] for i in rng.integers(5, size=rng.integers(9))) for _ in range(300)
    ]
    keys, file, lines = 7 * rng.permutation(300), io.BytesIO(), []
    for key, payload in zip(keys, payloads, strict=True):
        lines.append(f"{key}\t{file.tell()}\r\n")
        write_record(file, key, [5.0, 6.0, 7.0][: 1 + key % 3], payload)
    (tmp_path / "a.rec").write_bytes(file.getvalue())
    (tmp_path / "a.idx").write_bytes(("\ufeff" + "".join(lines) + "\r\n").encode())
    records = pickle.loads(pickle.dumps(RecordFile(tmp_path / "a.rec")))
    for key, payload in zip(keys, payloads, strict=True):
        assert records.read(key // 7) == ((5.0, 6.0, 7.0)[: 1 + key % 3], payload)
        assert records.payload(key // 7) == payload


def test_a_pack_gives_its_folders_tensors_in_every_worker(data, pack):
    folder, packed = (FaceDataset(str(path)) for path in (data / "train", pack.parent))
    wanted = next(iter(DataLoader(folder, 96)))
    batches = list(DataLoader(packed, 12, num_workers=2))
    assert torch.equal(torch.cat([batch["inputs"] for batch in batches]), wanted["inputs"])
    assert np.array_equal(packed.faces.labels, folder.faces.labels)
    assert "exists already" in refusal("pack", data / "train", "--out", pack)


def test_the_layout_does_not_depend_on_the_rounded_header(pack):
    data, offsets = bytearray(pack.read_bytes()), read_index(pack.with_suffix(".idx"))[1]
    struct.pack_into("<2f", data, offsets[0] + 32, 96, 108)
    pack.write_bytes(data)
    assert len(open_faces(pack)) == 96


def test_a_truncated_pack_and_a_foreign_or_short_index_are_named(data, pack, tmp_path):
    whole, index = pack.read_bytes(), pack.with_suffix(".idx")
    pack.write_bytes(whole[:50_000])
    message = refusal("inspect", pack)
    assert all(part in message for part in (str(pack), "offset", "50000 bytes", "truncated"))
    pack.write_bytes(whole)
    lines = index.read_text().splitlines(keepends=True)
    index.write_text("".join([lines[96], *lines[:50]]))
    assert "holds 96 images, and its index lists 50" in refusal("inspect", pack)
    index.write_text("".join([*lines[:3], "4\tabc\n"]))
    assert "train.idx, line 4" in refusal("inspect", pack)
    result("pack", data / "test", "--out", tmp_path / "other")
    shutil.copy(tmp_path / "other/train.idx", index)
    message = refusal("inspect", pack)
    assert "no record starts at offset" in message and "train.idx belongs to another" in message
    index.unlink()
    assert "has no index" in refusal("inspect", pack)


def test_damaged_images_are_skipped_only_on_request(trained, data, tmp_path):
    sound = open_faces(data / "test")
    images = [(sound.label(i), b"junk" if i in (3, 4) else sound.encoded(i)) for i in range(25)]
    write_pack(tmp_path / "a.rec", images)
    for command in (
        (
            "embed",
            trained.first,
            tmp_path / "a.rec",
            "--out",
            tmp_path / "e.npz",
            "--batch-size",
            1,
        ),
        ("pack", tmp_path / "a.rec", "--out", tmp_path / "b.rec"),
    ):
        assert "a.rec, key 4 at offset" in refusal(*command)
        done = result(*command, "--skip-damaged")
        assert (done["images"], done["skipped"]) == (23, 2)
    assert np.load(tmp_path / "e.npz")["names"][2:4].tolist() == ["3", "6"]
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]


def test_inspect_finds_each_kind_of_fault(data, tmp_path):
    shutil.copytree(data / "test", tmp_path, dirs_exist_ok=True)
    assert result("inspect", tmp_path)["problems"] == []
    (tmp_path / "p20/1.png").write_text("junk")
    Image.fromarray(draw_face(0, 0)[:50]).save(tmp_path / "p20/2.png")
    lines = [
        "p20/0.png 0",
        "p20/0.png 0",
        "p20/1.png 0",
        "p20/2.png 0",
        "gone.png 0",
        "p20/0.png 3",
    ]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    found = result("inspect", tmp_path / "list.txt")
    assert (found["images"], found["identities"], found["num_classes"]) == (6, 2, 4)
    counts = {problem["kind"]: problem["count"] for problem in found["problems"]}
    assert counts == dict(
        damaged=2, wrong_size=1, duplicate=1, conflicting=1, single_image=1, unused_label=2
    )
    assert "line 5" in found["problems"][0]["examples"][1]


def test_long_lists_and_indices_keep_no_object_an_image(tmp_path):
    count = 300_000
    (tmp_path / "list.txt").write_text(
        "".join(f"p{i // 9}/{i}.jpg {i // 9}\n" for i in range(count))
    )
    (tmp_path / "a.idx").write_text("".join(f"{i}\t{4000 * i}\n" for i in (*range(1, count), 0)))
    tracemalloc.start()
    faces = open_faces(tmp_path / "list.txt", check=False)
    keys, offsets = read_index(tmp_path / "a.idx")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 21 * count
    assert (
        np.array_equal(faces.labels, np.arange(count) // 9)
        and faces.name(299_999) == "p33333/299999.jpg"
    )
    assert keys == range(count) and np.array_equal(offsets, 4000 * np.arange(count))


def test_the_fast_and_the_general_list_reader_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_SIZE", 50)
    rng = np.random.default_rng(0)
    names = ["a.jpg", "7/8 9.JPEG", "é.png", "x,1.tiff", "b.jpg.bmp"]
    forms = ["{} {}\n", "{} {}\r\n", "{} {}.0\n", '"{}" {}\n', " {}  {} \n\n", "{} {}\n#c.jpg\n"]
    rows = [(names[rng.integers(5)], int(10 ** rng.uniform(0, 9)) - 1) for _ in range(400)]
    content = "".join(forms[rng.integers(6)].format(*row) for row in rows)
    (tmp_path / "list").write_text(content, "utf-8")
    faces = open_faces(tmp_path / "list", check=False)
    assert list(zip(faces.names, faces.labels.tolist(), strict=True)) == rows
    (tmp_path / "list").write_text(f"{content}oops\n", "utf-8")
    with pytest.raises(InputError, match=f"line {content.count(chr(10)) + 1}: cannot read"):
        open_faces(tmp_path / "list", check=False)


def test_a_large_pack_is_not_read_through_and_a_late_bad_label_is_caught(
    data, tmp_path, monkeypatch
):
    sound = open_faces(data / "train")
    with (tmp_path / "a.rec").open("wb") as file, (tmp_path / "a.idx").open("w") as index:
        for key in range(96):
            index.write(f"{key}\t{file.tell()}\n")
            write_record(file, key, [40 if key == 50 else sound.label(key)], sound.encoded(key))
    monkeypatch.setattr(packs, "CHECKED_ON_OPENING", 3)
    monkeypatch.setattr(packs.FacePack, "labels", None)
    settings = {"train_dataloader.dataset.ann_file": str(tmp_path / "a.rec")}
    message = refusal("train", write_config(tmp_path / "c.py", data, **settings))
    assert "key 50 at offset" in message and "label 40 is out of range" in message


def test_a_second_pack_leaves_the_first_ones_property_alone(data, tmp_path):
    result("pack", data / "train", "--out", tmp_path)
    result("pack", data / "test", "--out", tmp_path / "val.rec")
    assert (tmp_path / "property").read_text() == "12,112,112"
