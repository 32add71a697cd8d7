"""Files that each release stored. Never write them again.

Each release has a folder of its own in ``stored``. All are from drawn faces.
"""

import json
import shutil

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, SGD, result, run, tiny_distiller, tiny_model, weights, write_config

from mmhyperface.apis import FaceInferencer, Gallery
from mmhyperface.io.embeddings import read_embeddings
from mmhyperface.io.teacher_cache import TeacherCache

MODEL = tiny_model(head=dict(type="PartialFCHead", num_classes=12, scale=16.0, m3=0.2))
SETTINGS = {"train_dataloader.dataset.pipeline": [dict(type="RandomMirror")], **SGD}
IN_MID_EPOCH = {
    **SETTINGS,
    "train_cfg.max_epochs": 2,
    "custom_hooks": [dict(type="EnsembleHook")],
    "default_hooks.checkpoint": dict(by_epoch=False, interval=1, max_keep_ckpts=-1),
    "param_scheduler": dict(type="PolyLR", eta_min=0.01, by_epoch=False),
}
PLAN = """
stages = dict(
    mu=dict(config="mmhyperface::cosface/cosface_plainnet_lfw.py"),
    kappa=dict(
        config="mmhyperface::hypersface/hypersface_plainnet_lfw.py", options=dict(load_from="@mu")
    ),
)
options = {
    "data_root": "train",
    "model.backbone": dict(channels=[4, 4], strides=[4, 4]),
    "model.neck.out_channels": 8,
    "train_dataloader": dict(batch_size=24, dataset=dict(ann_file=None)),
    "train_cfg.max_epochs": 1,
    "default_hooks.recognizer.min_center_rank": 0,
    **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
}
tempering = dict(type="FaceDataset", data_root="test")
"""


def write_faces(folder, people):
    """The same bytes everywhere: NumPy's frozen generator, whole numbers, and no encoder."""
    for person in people:
        (folder / f"p{person:02}").mkdir(parents=True)
        for number in range(4):
            half = np.random.RandomState(person).randint(30, 190, (7, 4, 3))
            half += np.random.RandomState([person, number]).randint(60, size=half.shape)
            image = np.hstack([half, half[:, ::-1]]).repeat(16, 0).repeat(14, 1).astype(np.uint8)
            (folder / f"p{person:02}/{number}.ppm").write_bytes(
                b"P6 112 112 255\n" + image.tobytes()
            )


@pytest.fixture
def old(tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/stored/1", tmp_path / "old")
    write_faces(folder / "train", range(12))
    write_faces(folder / "test", range(20, 24))
    return folder


def test_a_checkpoint_and_its_onnx_file_give_the_stored_embeddings(old):
    stored = read_embeddings(old / "faces.npz")
    faces = FaceInferencer(old / "model.pth", flip=False)(old / "test")
    assert [face["name"] for face in faces] == stored.names
    for key in ("mu", "kappa", "kappa_raw", "norm"):
        assert np.allclose([face[key] for face in faces], stored.get(key), rtol=1e-3, atol=1e-3)
    pixels = np.frombuffer((old / "test/p20/0.ppm").read_bytes()[15:], np.uint8)
    data = pixels.reshape(1, 112, 112, 3).transpose(0, 3, 1, 2) / np.float32(127.5) - 1
    mu, _ = onnxruntime.InferenceSession(old / "model.onnx").run(None, dict(data=data))
    assert np.allclose(mu[0], faces[0]["mu"], atol=1e-3)


def test_a_calibration_decides_from_its_checkpoint_and_from_its_own_file(old):
    photos = old / "test/p20/0.ppm", old / "test/p20/1.ppm"
    inside = result("verify", old / "model.pth", *photos)
    beside = result("verify", old / "model.pth", *photos, "--calibration", old / "calibration.json")
    assert inside == beside and inside["decision"] == "same"


def test_a_gallery_and_its_index_find_their_people(old):
    assert Gallery(old / "people.gallery").people() == {f"p{n}": 4 for n in range(20, 24)}
    search = "gallery", "search", old / "model.pth", old / "people.gallery", old / "test/p22/1.ppm"
    found = result(*search)
    assert found == result(*search, "--index", old / "people.index")
    assert [(row["decision"], row["person"]) for row in found["photos"]] == [("known", "p22")]


def test_training_resumes_from_a_checkpoint(old):
    config = write_config(old / "c.py", old, MODEL, **SETTINGS, **{"train_cfg.max_epochs": 2})
    resumed = result("train", config, "--resume", old / "epoch_1.pth")["checkpoint"]
    torch.testing.assert_close(weights(resumed), weights(old / "second.pth"), rtol=1e-2, atol=1e-3)


def test_a_student_learns_from_a_cache_whose_teacher_is_gone(old):
    model = dict(tiny_distiller([old / "gone.pth"]), cache=dict(path=str(old / "cache"), views=1))
    student = result("train", write_config(old / "c.py", old, model, **SETTINGS))["checkpoint"]
    spaces = [FaceInferencer(path).identity["space_id"] for path in (student, old / "model.pth")]
    assert spaces[0] == spaces[1]


def distiller(folder, kind):
    """BEA-KD's second teacher is an ONNX model that was aligned and given a κ."""
    if kind == "bea":
        as_then = dict(loss=dict(type="VMFKLLoss"), pull=0)  # The changelog's upgrade step.
        return tiny_distiller([folder / "model.pth", folder / "aligned.pth"]) | as_then
    model = tiny_distiller([folder / "epoch_1.pth"])
    return dict(model, type="BaselineDistiller", student=tiny_model(), method=dict(type="MEAL"))


@pytest.mark.parametrize("kind", ["bea", "meal"])
def test_a_distillation_resumes_in_mid_epoch(old, kind):
    config = write_config(old / "c.py", old, distiller(old, kind), **IN_MID_EPOCH)
    resumed = result("train", config, "--resume", old / f"{kind}_iter_3.pth")["checkpoint"]
    steps = [weights(path) for path in (old / f"{kind}_iter_3.pth", old / f"{kind}.pth", resumed)]
    for key in ("backbone.0.weight", "neck.fc.weight"):
        start, wanted, found = (step[key] for step in steps)
        assert (found - wanted).norm() < 0.05 * (wanted - start).norm()


@pytest.mark.parametrize("name", ["aligned", "pfe"])
def test_other_kinds_of_model_embed_and_score_as_they_did(old, name):
    result("embed", old / f"{name}.pth", old / "test", "--out", old / "now.npz")
    before, now = (np.load(old / file) for file in (f"{name}.npz", "now.npz"))
    for key, wanted in ((key, before[key]) for key in before if key != "format_version"):
        numbers = wanted.dtype.kind == "f"
        assert np.allclose(now[key], wanted, 1e-3, 1e-3) if numbers else (now[key] == wanted).all()
    result("pairs", old / "test", "--out", old / "pairs.txt")
    score = dict(aligned="mls", pfe="pfe")[name]
    found = result(
        "score", old / f"{name}.npz", "--pairs", old / "pairs.txt", "--similarity", score
    )
    wanted = json.loads((old / f"{name}.json").read_text())
    assert found["thresholds"]["1e-01"] == pytest.approx(wanted["threshold"], rel=1e-6)


def test_a_pipelines_finished_stages_stay_finished(later, old):
    (old / "plan.py").write_text(PLAN)
    status, _, log = run("pipeline", "plan.py", "--work-dir", "2/pipeline")
    assert status == 0 and log.count("finished earlier") == 2


def test_a_gallery_and_a_cache_of_version_2(old):
    new = shutil.copytree(ROOT / "tests/released/stored/2", old / "2")
    assert Gallery(new / "people.gallery").people()["A long name " * 9 + "indeed"] == 4
    first, second = (TeacherCache(folder / "cache", 1) for folder in (old, new))
    assert [own.manifest["format_version"] for own in (first, second)] == [1, 2]
    for index in range(48):
        assert np.array_equal(np.r_[first.read(0, index)], np.r_[second.read(0, index)])


@pytest.fixture
def later(old, monkeypatch):
    """Put the second release's files in ``old/2``, and return the answers that it gave."""
    shutil.copytree(ROOT / "tests/released/stored/2", old / "2")
    prepare(old)
    monkeypatch.chdir(old)
    return json.loads((old / "2/answers.json").read_text())


def prepare(folder):
    points = "38.3 51.7 73.5 51.5 56.0 71.7 41.5 92.4 70.7 92.2"
    names = sorted(path.relative_to(folder / "train") for path in folder.glob("train/*/*"))
    (folder / "points.txt").write_text("".join(f"{name} {points}\n" for name in names))
    names = sorted(path.relative_to(folder / "test") for path in folder.glob("test/*/*"))
    rows = (f"{name} {n // 2} {n}\n" for n, name in enumerate(names))
    (folder / "templates.txt").write_text("".join(rows))
    rows = (f"{a} {b} {int(a // 2 == b // 2)}\n" for a in range(8) for b in range(a))
    (folder / "template_pairs.txt").write_text("".join(rows))
    result("pairs", folder / "test", "--out", folder / "pairs.txt")


PHOTOS = "test/p20/0.ppm test/p20/1.ppm"
TEMPLATES = "--ijb-templates templates.txt --ijb-pairs template_pairs.txt"
QUESTIONS = {
    "a saved ensemble": f"verify 2/ensemble.pth {PHOTOS}",
    "its gallery": "gallery search 2/ensemble.pth 2/ensemble.gallery test/p22/1.ppm",
    "two models' calibration": f"verify model.pth aligned.pth {PHOTOS} --calibration 2/two.json",
    "a single output": f"verify 2/single.onnx {PHOTOS}",
    "8 bits": f"verify 2/int8.onnx {PHOTOS}",
    "a stock model": f"verify 2/stock.pth {PHOTOS}",
    **{
        f"embeddings, {flags}": f"score 2/raw.npz --resamples 0 --fars 0.1 {flags}"
        for flags in ("--pairs pairs.txt", "--pairs pairs.txt --mirror none", TEMPLATES)
    },
}


def answer(question):
    """The decisions and the numbers in a command's result."""

    def leaves(value, key=""):
        if isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                if name not in ("roc", "settings", "reason"):
                    yield from leaves(item, f"{key}/{name}")
        elif value is not None:
            yield key, value

    return dict(leaves(result(*question.split())))


@pytest.mark.parametrize("name", QUESTIONS)
def test_later_files_give_the_numbers_that_they_gave(later, name):
    found = answer(QUESTIONS[name])
    # Processors round 8-bit products in their own ways.
    tolerance = 0.05 if name == "8 bits" else 1e-4
    for key, value in later[name].items():
        wanted = value if isinstance(value, str) else pytest.approx(value, tolerance, 1e-4)
        assert found[key] == wanted, key


def from_clean_cache(folder, teacher, **settings):
    cache = dict(path=str(folder / "2/clean"), clean=True, pull=0.5)
    model = dict(tiny_distiller([folder / teacher]), cache=cache)
    points = {"train_dataloader.dataset.landmarks": str(folder / "points.txt")}
    return write_config(folder / "c.py", folder, model, **SETTINGS, **points, **settings)


@pytest.mark.skipif(
    cv2.__version__ < "5", reason="this cache names its crops by their bytes, as OpenCV 5 cuts them"
)
def test_a_run_on_aligned_photos_resumes_from_its_clean_cache(later, old):
    config = from_clean_cache(old, "2/ensemble.pth", **{"train_cfg.max_epochs": 2})
    assert result("cache", config)["new_shards"] == 0
    assert result("train", config, "--resume", "2/pulled.pth")["checkpoint"].endswith("epoch_2.pth")
