"""Files of format version 1, from the release that introduced it. Never write them again.

A new version of a format gets a folder of its own in ``stored``. All are from drawn faces.
"""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, result, tiny_distiller, tiny_model, weights, write_config

from mmhyperface.apis import FaceInferencer, Gallery
from mmhyperface.formats.embeddings import read_embeddings

MODEL = tiny_model(head=dict(type="PartialFCHead", num_classes=12, scale=16.0, m3=0.2))
SETTINGS = {
    "train_dataloader.dataset.pipeline": [dict(type="RandomMirror")],
    "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.02, momentum=0.9),
}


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
    folder = shutil.copytree(ROOT / "tests/stored/1", tmp_path / "old")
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
