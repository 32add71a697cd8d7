import json
import pickle
import struct

import numpy as np
import pytest
from helpers import Payload, benchmark, draw_face, refusal, result, write_config
from layouts import bin_content

from mmhyperface.datasets.sources.bins import read_bin
from mmhyperface.datasets.sources.opening import open_faces


def python2(images, same):
    """Python 2 wrote its str, which holds bytes, by opcodes that Python 3 never does."""
    strings = b"".join(b"T" + struct.pack("<i", image.size) + image.tobytes() for image in images)
    return b"\x80\x02](" + strings + b"e](" + bytes(0x89 - flag for flag in same) + b"e\x86."


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
def test_every_kind_of_bin_reads_alike(tmp_path, protocol):
    (images, same), path = bin_content(3), tmp_path / "x.bin"
    wanted = [image.tobytes() for image in images]
    kinds = [
        (wanted, same),
        ([image.reshape(-1, 1) for image in images], np.array(same)),
        [[bytearray(data) for data in wanted], list(np.array(same))],
        (images, np.array(same, dtype=">i4")),
    ]
    for data in [python2(images, same), *(pickle.dumps(kind, protocol) for kind in kinds)]:
        path.write_bytes(data)
        assert (read_bin(path)[0], read_bin(path)[1].tolist()) == (wanted, same)
    renamed = path.rename(tmp_path / "pairs.pkl") if protocol else path
    assert np.array_equal(open_faces(renamed).read(0), draw_face(20, 0))


def test_any_other_pickle_is_refused_and_not_run(tmp_path):
    path, good = tmp_path / "x.bin", pickle.dumps(([b"a", b"b"], [True]))
    for data, fault in [
        (pickle.dumps(([Payload(tmp_path / "ran"), b""], [True])), "mkdir, which was not loaded"),
        (pickle.dumps(dict(a=1)), "holds a dict"),
        (pickle.dumps((np.array([b"a", b"b"], dtype=object), [True])), "array of type O"),
        (pickle.dumps(([b"a", "b"], [True])), "image 1 is a str"),
        (pickle.dumps(([b"a", b"b"], ["yes"])), "flags"),
        (pickle.dumps(([b"a"] * 3, [True])), "3 images for 1 pairs"),
        (good[:-5], "cut short"),
        (b"", "cut short"),
    ]:
        path.write_bytes(data)
        assert fault in refusal("inspect", path)
    assert not (tmp_path / "ran").exists()


def test_a_real_bin(face_data):
    faces = open_faces(face_data / "protocols/small_lfw.bin")
    assert not result("inspect", faces.source)["problems"]
    assert (len(faces), len(faces.same), faces.read(19).shape) == (20, 10, (112, 112, 3))


@pytest.mark.slow
def test_several_sets_in_one_run_equal_their_stored_embeddings(data, trained, tmp_path):
    for name, first in dict(a=20, b=40).items():
        (tmp_path / f"{name}.bin").write_bytes(python2(*bin_content(20, first)))
    result("pairs", data / "test", "--out", tmp_path / "pairs.txt")
    sets = dict(a="a.bin", b="b.bin", own=dict(data_root=str(data / "test")))
    loader = dict(
        batch_size=16,
        dataset=dict(type="FaceSets", data_root=str(tmp_path), sets=sets),
        sampler=dict(type="DefaultSampler", shuffle=False),
    )
    metrics = [
        dict(type="MLSMetric", sets=["a", "b"], mirror="add", fars=[0.1]),
        dict(type="MLSMetric", sets=["own"], pairs=str(tmp_path / "pairs.txt"), fars=[0.1]),
    ]
    backends = [dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend")]
    settings = dict(val_dataloader=loader, val_evaluator=metrics, val_cfg={})
    settings.update({"custom_hooks": [dict(type="CurveHook")], "visualizer.vis_backends": backends})
    model = result("train", write_config(tmp_path / "run.py", data, **settings))["checkpoint"]
    details = json.loads(next(tmp_path.glob("run/*/val_4.json")).read_text())
    assert list(details) == ["a/cosine", "b/cosine", "own/cosine"]
    for name, source, flags in [
        ("a", tmp_path / "a.bin", ["--mirror", "add"]),
        ("b", tmp_path / "b.bin", ["--mirror", "add", "--pairs", tmp_path / "b.bin"]),
        ("own", data / "test", ["--pairs", tmp_path / "pairs.txt"]),
    ]:
        result("embed", model, source, "--keep-raw", "--out", tmp_path / "e.npz")
        found = result("score", tmp_path / "e.npz", "--fars", 0.1, *flags)
        for key in ("pairs", "accuracy", "eer", "tar_at_far", "far_reached"):
            assert details[f"{name}/cosine"][key] == found[key]
    events = next(tmp_path.glob("run/*/vis_data/events.*")).read_bytes()
    assert all(tag in events for tag in (b"val_roc", b"val_det", b"own/cosine/accuracy", b"PNG"))


def test_the_shipped_config_scores_three_bins_as_insightface_does(trained, tmp_path):
    for name, first in dict(lfw=20, cfp_fp=30, agedb_30=40).items():
        (tmp_path / f"{name}.bin").write_bytes(python2(*bin_content(30, first)))
    figures = result("test", *benchmark("bins", trained.student, tmp_path))
    result(
        "embed", trained.student, tmp_path / "cfp_fp.bin", "--keep-raw", "--out", tmp_path / "e.npz"
    )
    for score, flags in dict(cosine=["--grid"], mls=[], llr=[]).items():
        found = result(
            "score", tmp_path / "e.npz", "--similarity", score, "--mirror", "add", *flags
        )
        assert [figures[f"cfp_fp/{score}/{k}"] for k in ("accuracy", "eer")] == [
            found["accuracy"],
            found["eer"],
        ]
        assert found["settings"]["grid"] == bool(flags) and len(figures) == 18


def test_a_skipped_image_of_a_bin_stops_its_scoring(trained, tmp_path):
    images, same = bin_content()
    (tmp_path / "x.bin").write_bytes(pickle.dumps(([*images[:5], b"junk", *images[6:]], same)))
    command = "embed", trained.student, tmp_path / "x.bin", "--out", tmp_path / "e.npz"
    assert "x.bin, image 5 is damaged" in refusal(*command)
    assert result(*command, "--skip-damaged")["skipped"] == 1
    assert "pair 3: 5 is not among" in refusal("score", tmp_path / "e.npz")
