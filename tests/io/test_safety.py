"""Nothing is silently wrong, and no work is lost."""

import os
import pickle
import shutil
from contextlib import suppress

import cv2
import faiss
import numpy as np
import onnx
import pytest
import torch
from helpers import (
    draw_face,
    python,
    refusal,
    result,
    run,
    tiny_distiller,
    train,
    weights,
    write_config,
    write_people,
)

from mmhyperface.apis import FaceInferencer, Gallery, open_faces, read_index
from mmhyperface.datasets.sources.landmarks import _TARGETS, align_face, read_landmarks
from mmhyperface.datasets.sources.packs import FacePack
from mmhyperface.datasets.sources.recordio import write_record
from mmhyperface.engine.stamps import Stamper
from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.pairs.lists import read_pairs
from mmhyperface.io.calibration import read_calibration
from mmhyperface.io.checkpoints import read_checkpoint
from mmhyperface.io.columns import read_groups, read_score_columns, read_scores
from mmhyperface.io.embeddings import read_embeddings
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.models.storage import load_recognizer

POINTS = np.stack([_TARGETS.real, _TARGETS.imag], axis=1)


def write(path, rows, mark=" "):
    path.write_text("".join(mark.join(map(str, row)) + "\n" for row in rows))
    return path


def test_resuming_refuses_shifted_labels_unless_told_and_a_new_run_keeps_the_old(data, tmp_path):
    shutil.copytree(data / "train", tmp_path / "train")
    first = weights(last := train(config := tmp_path / "c.py", tmp_path))
    first = {key: value.clone() for key, value in first.items()}
    (tmp_path / "train/p00").rename(tmp_path / "train/zoe")
    resume = "train", config, "--resume", "--cfg-options", "train_cfg.max_epochs=2"
    assert "was a folder renamed" in refusal(*resume)
    assert result(*resume, "default_hooks.recognizer.same_data=False")["checkpoint"].endswith(
        "_2.pth"
    )
    status, _, log = run("train", config)
    kept = last.parent / "earlier_1"
    assert status == 0 and str(kept) in log
    assert sorted(path.name for path in kept.iterdir()) == ["epoch_1.pth", "epoch_2.pth"]
    torch.testing.assert_close(weights(kept / "epoch_1.pth"), first)


def test_a_cache_without_its_manifest_or_with_a_hole_is_refused(trained, data, tmp_path):
    model = dict(tiny_distiller(trained.members), cache=dict(path=str(tmp_path / "k"), views=1))
    result("cache", config := write_config(tmp_path / "c.py", data, model))
    shard = tmp_path / "k/view0_00001.npy"
    shard.write_bytes(shard.read_bytes()[:-200] + bytes(200))
    assert f"{shard} is damaged" in refusal("train", config)
    shard.unlink()
    result("train", config)
    (tmp_path / "k/cache.json").unlink()
    assert "has lost its cache.json" in refusal("train", config)


@pytest.fixture(scope="module")
def stored(trained, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    result("gallery", "enrol", trained.student, folder / "g", data / "train")
    result("embed", trained.student, data / "train", "--out", folder / "e.npz")
    result("publish", trained.student, "--out", folder / "m.pth")
    result("export", trained.student, "--out", folder / "m.onnx")
    result("calibrate", trained.student, data / "train", "--far", 0.1, "--out", folder / "c.json")
    probes = data / "train/p00", "--out", folder / "g.index"
    result("gallery", "index", trained.student, folder / "g", *probes)
    return folder


def all_of_gallery(path):
    return [repr((gallery := Gallery(path)).people()), *gallery.blocks()]


def all_of_embeddings(path):
    return [(found := read_embeddings(path)).names, *found.vectors("mu"), found.numbers("kappa")]


def all_of_checkpoint(path):
    return [value.clone() for value in read_checkpoint(path)["state_dict"].values()]


def all_of_export(path):
    return [(model := load_recognizer(path)).space_id, model.backbone.graph.numpy()]


def damaged(whole):
    rng = np.random.default_rng(0)
    for trial in range(50):
        start, size = rng.integers(len(whole)), rng.choice([16, 512, 4096])
        rest = bytes(len(whole[start : start + size])) + whole[start + size :] if trial % 5 else b""
        yield whole[:start] + rest


@pytest.mark.parametrize("name", ["g", "e.npz", "m.pth", "m.onnx", "c.json", "g.index"])
def test_a_file_with_a_block_zeroed_or_cut_off_is_refused_or_says_the_same(stored, tmp_path, name):
    read = {
        "g": all_of_gallery,
        "e.npz": all_of_embeddings,
        "m.pth": all_of_checkpoint,
        "m.onnx": all_of_export,
        "c.json": lambda path: [repr(read_calibration(path))],
        "g.index": lambda path: [
            *map(faiss.serialize_index, read_index(path, Gallery(stored / "g")).parts)
        ],
    }[name]
    wanted = read(stored / name)
    for trial, content in enumerate(damaged((stored / name).read_bytes())):
        (path := tmp_path / f"{trial}{name}").write_bytes(content)
        with suppress(InputError):
            assert all(np.array_equal(*both) for both in zip(read(path), wanted, strict=True))


@pytest.mark.parametrize("name", ["cache.json", "view0_00000.npy"])
def test_so_is_a_cache_unless_it_writes_the_file_again(tmp_path, name):
    mu = torch.nn.functional.normalize(torch.randn(32, 512)).numpy()
    (cache := TeacherCache(tmp_path, 1)).start(32, True, dim=512)
    cache.write(0, 0, mu, np.arange(32.0) + 1)
    for content in damaged((tmp_path / name).read_bytes()):
        (tmp_path / name).write_bytes(content)
        with suppress(InputError):
            for n in range(0 if any((cache := TeacherCache(tmp_path, 1)).missing()) else 32):
                assert np.array_equal(np.r_[cache.read(0, n)], np.r_[mu[n].astype("f2"), n + 1])


def test_an_export_that_a_tool_has_rewritten_still_loads(stored, tmp_path):
    (model := onnx.load(stored / "m.onnx")).doc_string = "Simplified"
    onnx.save(model, tmp_path / "m.onnx")
    assert (
        load_recognizer(tmp_path / "m.onnx").space_id == load_recognizer(stored / "m.pth").space_id
    )


@pytest.mark.parametrize("form", ["faces", "list.txt", "pack"])
def test_an_edit_beyond_the_sample_is_seen_and_a_copy_is_none(tmp_path, monkeypatch, form):
    monkeypatch.setattr("mmhyperface.datasets.sources.face_set.CHECKED_ON_OPENING", 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    faces = write_people((old := tmp_path / "old") / "faces", range(2), 2)
    write(old / "list.txt", [[path.relative_to(old), 0] for path in sorted(faces.glob("*/*"))])
    result("pack", faces, "--out", old / "pack")
    new = shutil.copytree(old, tmp_path / "new")

    def marks(root):
        dataset = dict(type="FaceDataset", ann_file=str(root / form), data_root=str(root))
        stamp = Stamper()(dict(train_dataloader=dict(dataset=dataset)))
        return open_faces(root / form).digest, stamp

    before = marks(new)
    assert before[0] == marks(old)[0]
    path = new / ("pack/train.rec" if form == "pack" else "faces/p00/1.png")
    content, times = bytearray(path.read_bytes()), path.stat()
    content[len(content) * 3 // 8] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert all(a != b for a, b in zip(marks(new), before, strict=True))
    assert open_faces(new / form).digest[:32] == open_faces(old / form).digest[:32]


def test_an_open_gallery_survives_its_file_being_moved_or_written_over(
    stored, trained, data, tmp_path
):
    inferencer = FaceInferencer(trained.student)
    gallery = Gallery(path := shutil.copy(stored / "g", tmp_path / "g"), inferencer)
    gallery.enrol(data / "test")
    path.rename(tmp_path / "backup")
    gallery.save()
    assert len(Gallery(path)) == 17
    path.write_bytes(b"smaller")
    with pytest.raises(InputError, match="was written over"):
        gallery.search(data / "test/p20")


def test_an_output_replaces_only_its_own_kind(stored, trained, data, tmp_path):
    marks = write(tmp_path / "marks.csv", [[f"{n}.png", *POINTS.ravel()] for n in range(5)], ",")
    gallery, faces = shutil.copy(stored / "g", tmp_path / "g.npz"), data / "test/p20"
    before = marks.read_bytes(), gallery.read_bytes()
    embed = "embed", trained.student, faces, "--out"
    assert "holds a gallery" in refusal(*embed, gallery)
    assert "End it in .npz" in refusal(*embed, tmp_path / "e.csv")
    flags = faces, "--landmarks", marks, "--out", marks
    assert "one of the inputs" in refusal("uncertainty", *trained.members, *flags)
    assert (marks.read_bytes(), gallery.read_bytes()) == before
    assert all(result(*embed, tmp_path / "e.npz")["images"] == 5 for _ in range(2))


def test_staff_numbers_and_a_compressed_giant_are_refused(data, tmp_path):
    rows = [[data / f"train/p{n:02}/0.png", 20240001 + n] for n in range(12)]
    options = "train_dataloader.dataset.ann_file", write(tmp_path / "l.txt", rows)
    settings = {options[0]: str(options[1]), "model.head.num_classes": None}
    assert "Number the people from 0" in refusal(
        "train", write_config(tmp_path / "c.py", data, **settings)
    )
    np.savez_compressed(tmp_path / "e.npz", names=["a"], mu=np.zeros((1, 13_000_000), "f4"))
    with pytest.raises(InputError, match="would unpack to 52,000"):
        read_embeddings(tmp_path / "e.npz")


@pytest.mark.slow
def test_library_calls_leave_the_process_as_they_found_it(trained, data, monkeypatch):
    monkeypatch.delenv("MMHYPERFACE_KEEP_MEMORY", raising=False)
    code = f"""
import ctypes, multiprocessing, threading, torch
from mmhyperface.apis import FaceInferencer
from mmhyperface.apis import embed
ctypes.CDLL = None  # Tuning the allocator would fail.
def state():
    drawn = torch.get_rng_state().tolist()
    return multiprocessing.get_start_method(True), threading.active_count(), drawn
before, inferencer = state(), FaceInferencer({str(trained.student)!r})
inferencer({str(data / "test")!r}), embed(inferencer.model, {str(data / "test")!r})
print(state() == before)
"""
    assert python(code) == "True"


def test_advice_fits_the_case(trained, data, tmp_path):
    assert "fit-kappa" in result("quality", trained.first, data / "test/p20")["photos"][0]["reason"]
    flags = "--to", trained.second, "--data", data / "test/p20", "--out", tmp_path / "a.pth"
    status, _, log = run("align", trained.first, *flags)
    assert status == 1 and "5 images cannot fix" in log and "Embedding" not in log
    config = write_config(tmp_path / "c.py", data, **{"optim_wrapper.optimizer.lr": 1e30})
    assert "nothing was saved yet" in run("train", config)[2]


def test_a_list_reads_alike_with_any_separator_heading_and_order_of_columns(tmp_path):
    names = [f"{person}/{n}.png" for person in ("#7 Smith", "Ada", "Bo") for n in range(2)]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    columns = dict(path=names, person=["x", "x", "y", "y", "z", "z"], row=range(6), age=[9, 8] * 3)
    rng = np.random.default_rng(0)
    for _ in range(40):
        kept = rng.permutation(
            ["path", "person", *rng.permutation(["row", "age"])[: rng.integers(3)]]
        )
        rows = [kept] * (headed := int(rng.integers(2))) + list(
            zip(*map(columns.get, kept), strict=True)
        )
        path = write(tmp_path / "l.csv", rows, rng.choice(list(",;\t")))
        if len(kept) > 2 and not headed:
            with pytest.raises(InputError, match=r"which of .* is the person"):
                open_faces(path)
        else:
            faces = open_faces(path)
            assert (faces.names, faces.labels.tolist()) == (names, [0, 0, 1, 1, 2, 2]), rows
        named = [key if headed else [*kept].index(key) + 1 for key in ("path", "person")]
        assert open_faces(path, columns=named).labels.tolist() == [0, 0, 1, 1, 2, 2], rows
    assert "has no column '9'" in refusal("inspect", path, "--columns", 1, 9)


def test_landmarks_are_read_as_a_face_or_refused(tmp_path):
    names, points = ["a.jpg", "b.jpg"], [(POINTS * size + 40).ravel() for size in (1.5, 2)]

    def read(change):
        rows = [[name, *change(own)] for name, own in zip(names, points, strict=True)]
        return read_landmarks(write(tmp_path / "marks.txt", rows), names)

    assert np.allclose(read(lambda own: [7, *own]), points)
    assert np.allclose(read(lambda own: [*own, 0.99]), points)
    with pytest.raises(InputError, match="five x and then five y"):
        read(lambda own: [*own[::2], *own[1::2]])
    heading, order = [f"{a}{n}" for n in range(1, 6) for a in "xy"], [*range(10)][::-1]
    rows = [
        [name, *np.array(own)[order]]
        for name, own in zip(["image", *names], [heading, *points], strict=True)
    ]
    assert np.allclose(read_landmarks(write(tmp_path / "headed.csv", rows, ","), names), points)
    for word, before, after in (("image", [], [0.9]), ("Bild", [], [0.9]), ("image", [7], [])):
        short = [[word, *rows[0][1:]], *([r[0], *before, *r[1:], *after] for r in rows[1:])]
        assert np.allclose(read_landmarks(write(tmp_path / "short.txt", short), names), points)
    with pytest.raises(InputError, match="mark no face"):
        align_face(draw_face(0, 0), POINTS[[1, 0, 2, 4, 3]])
    profile = np.array([[50, 52], [52, 52], [30, 72], [48, 92], [50, 92]], float)
    assert align_face(draw_face(0, 0), profile).shape == (112, 112, 3)


@pytest.mark.parametrize(
    "text",
    [
        "07/07_0001 07/07_0002 1\n07/07_0001.jpg 08/08_0001.jpg 0",
        "07 1 2\n07 1 08 1",
        "07/07_0001.jpg,07/07_0002.jpg,1,checked\n07/07_0001.jpg,08/08_0001.jpg,0,checked",
        "07 07_0001.jpg 07_0002.jpg\n07 07_0001.jpg 08 08_0001.jpg",
        "07/07_0001.jpg\n07/07_0002.jpg\n07/07_0001.jpg\n08/08_0001.jpg",
        "n,p1,p2,label,id\n5,07/07_0001.jpg,07/07_0002.jpg,1,0\n6,07/07_0001.jpg,08/08_0001.jpg,0,1",
    ],
)
def test_other_forms_of_pairs_lose_no_line(tmp_path, text):
    (tmp_path / "pairs.txt").write_text(text)
    names = ["07/07_0001.jpg", "07/07_0002.jpg", "08/08_0001.jpg", "07/07_0001.jpg"]
    pairs = read_pairs(tmp_path / "pairs.txt", names)
    assert np.array([pairs.first, pairs.second, pairs.same]).tolist() == [[0, 0], [1, 2], [1, 0]]


def test_groups_and_scores_of_odd_names(tmp_path):
    names = ["#7 Smith/1.jpg", "b/1.jpg", "b/1.jpg"]
    groups = write(tmp_path / "g.csv", [["#7 Smith", "Female"], ["b", "female"]], ",")
    assert read_groups(groups, names).tolist() == ["Female"] * 3
    scores = write(tmp_path / "s.csv", [[0.5, names[0]], [0.25, names[1]]], ",")
    assert read_scores(scores, names, np.arange(3)).tolist() == [0.5, 0.25, 0.25]


def test_scores_and_groups_read_alike_among_more_columns_in_any_order(tmp_path):
    names, rng = ["a/1.jpg", "b/1.jpg"], np.random.default_rng(0)
    columns = dict(image=names, sharp=[0.5, 0.25], group=["Old", "New"], site=["cam1", "cam2"])
    for _ in range(24):
        kept = rng.permutation(list(columns))
        rows = [kept, *zip(*map(columns.get, kept), strict=True)]
        path = write(tmp_path / "t.csv", rows, rng.choice(list(",;\t")))
        found = read_score_columns([path], names, np.arange(2))
        assert {name: own.tolist() for name, own in found.items()} == dict(sharp=[0.5, 0.25]), rows
        assert read_groups(path, names).tolist() == ["Old", "New"]


def test_an_empty_first_column_does_not_lend_its_heading_to_the_next(tmp_path):
    (tmp_path / "a.jpg").touch()
    path = write(tmp_path / "t.csv", [["name", "sharp", "image"], ["", 5, "a.jpg"]], ",")
    assert list(read_score_columns([path], ["a.jpg"], np.arange(1))) == ["sharp"]
    with pytest.raises(InputError, match="line 2"):
        open_faces(path)


def test_two_spellings_of_a_name_are_two_people_only_on_request(tmp_path):
    with pytest.raises(InputError, match="both 'Ada' and 'ada'"):
        open_faces(write(tmp_path / "l.txt", [["1.jpg", "Ada"], ["2.jpg", "ada"]]), check=False)
    assert open_faces(tmp_path / "l.txt", check=False, columns=[1, 2]).labels.tolist() == [0, 1]


def test_folders_that_may_mislead_get_a_hint(tmp_path):
    def hints(*folders):
        for number, folder in enumerate(folders):
            (path := tmp_path / folders[0][0] / folder).mkdir(parents=True)
            cv2.imwrite(str(path / "1.png"), draw_face(number, 0))
        return {p["kind"] for p in result("inspect", tmp_path / folders[0][0])["problems"]}

    assert hints("a/ada", "a/bo", "b/cy", "b/di") == {"nested"}
    assert "4 people further down" in refusal("pack", tmp_path / "a", "--out", tmp_path / "pack")
    assert not hints("c/front", "c/side", "d/front", "d/side")
    assert "numbered" in hints("1", "2", "10")


def test_repeated_identity_records_add_no_people(tmp_path, monkeypatch):
    monkeypatch.setattr("mmhyperface.datasets.sources.packs.CHECKED_ON_OPENING", 2)
    records = [((4, 7), b""), ((0,), b"x"), ((0,), b"x"), ((1,), b"x"), *[((1, 3), b"")] * 3]
    with (tmp_path / "train.rec").open("wb") as pack, (tmp_path / "train.idx").open("w") as index:
        for key, record in enumerate(records):
            index.write(f"{key}\t{pack.tell()}\n")
            write_record(pack, key, *record)
    assert FacePack(tmp_path / "train.rec").num_classes == 2


def test_twelve_bits_in_sixteen_are_not_embedded_as_black(trained, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), draw_face(0, 0)[..., 0].astype(np.uint16) * 16)
    assert "nearly black" in refusal(
        "embed", trained.student, tmp_path, "--out", tmp_path / "e.npz"
    )


def test_a_latin_1_folder_is_text_in_every_output(trained, tmp_path):
    faces = write_people(tmp_path / "faces", range(4), 4)
    (faces / "p00").rename(faces / os.fsdecode(b"Ren\xe9"))
    result("pairs", faces, "--count", 40, "--out", tmp_path / "pairs.txt")
    result("audit", trained.student, faces, "--out", tmp_path / "audit")
    assert len(read_pairs(tmp_path / "pairs.txt", open_faces(faces).names).same) == 40
    assert all(
        "René/" in (tmp_path / name).read_text() for name in ("pairs.txt", "audit/audit.csv")
    )


def test_an_open_list_is_unmoved_by_saving_its_file_again(data, tmp_path):
    rows = [[f"p{n:02}/0.png", n] for n in range(12)]
    faces = open_faces(write(tmp_path / "l.txt", rows), data / "train")
    write(tmp_path / "l.txt", rows[:2:-1])
    assert [[faces.name(n), faces.label(n)] for n in range(12)] == rows
    with pytest.raises(InputError, match="changed while it was in use"):
        pickle.loads(pickle.dumps(faces))  # As a spawned worker gets it.


def test_a_stage_is_stamped_by_the_content_of_a_file_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    stamps = set()
    for content in (b"old", b"newer"):
        (tmp_path / "base.pth").write_bytes(content)
        stamps.add(Stamper()(dict(load_from="~/base.pth")))
    assert len(stamps) == 2
