import gc
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import stock
import torch
from helpers import KAPPA, result, tiny_distiller, tiny_model, train, write_people


def pytest_addoption(parser):
    parser.addoption("--face-data", help="a folder with lfw/, cfp/, packs/ and arcface_torch/")
    parser.addoption("--yunet", help="YuNet's weights: their file, or 'yunet' to fetch them")


def pytest_collection_finish():
    gc.set_threshold(200_000)  # As the command does.


def pytest_runtest_setup():
    """Stages and mmpretrain's datasets ask for collections, which would walk all the libraries."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def face_data(request):
    folder = request.config.getoption("--face-data")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real faces: pass --face-data=DIR")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Twelve people to train on, and five others with an odd number of images."""
    folder = tmp_path_factory.mktemp("data")
    write_people(folder / "train", range(12), 8)
    write_people(folder / "test", range(20, 25), 5)
    return folder


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """Two members of different architectures in one space, and their student."""
    folder = tmp_path_factory.mktemp("trained")
    longer = {"train_cfg.max_epochs": 10, "default_hooks.checkpoint.interval": 10}
    first = train(folder / "first.py", data, **longer)
    other = dict(
        preprocess=dict(crop=(112, 96), size=(28, 24), channel_order="bgr"),
        backbone=dict(type="IResNet", depth=[1, 1, 1, 1], width=4),
    )
    shared = dict(tiny_model()["head"], centers_from=str(first))
    second = train(folder / "second.py", data, tiny_model(head=shared, **other), **longer)
    members = [
        train(path, data, tiny_model(kappa_head=KAPPA, **parts), load_from=str(start), **longer)
        for path, start, parts in ((folder / "m1.py", first, {}), (folder / "m2.py", second, other))
    ]
    student = train(folder / "student.py", data, tiny_distiller(members), **longer)
    return SimpleNamespace(first=first, second=second, members=members, student=student)


@pytest.fixture(scope="session")
def stock_runs(data, tmp_path_factory):
    """By kind, a folder like examples/mmpretrain in which mmpretrain has trained its own models."""

    @cache
    def folder(kind):
        return stock.train_members(stock.lay_out(tmp_path_factory.mktemp(kind), kind, faces))

    faces = data / "train"
    return folder


@pytest.fixture(params=["drawn", "real"])
def real(request):
    """Run a test on drawn faces, as ``None``, and again with the folder of real ones."""
    return request.getfixturevalue("face_data") if request.param == "real" else None


@pytest.fixture(scope="session")
def calibrated(trained, tmp_path_factory):
    """The student, calibrated on thirty other people."""
    folder = tmp_path_factory.mktemp("calibrated")
    faces, model = write_people(folder / "faces", range(100, 130), 4), folder / "model.pth"
    found = result(
        "calibrate", trained.student, faces, "--far", 0.01, "--reject", 0.25, "--out", model
    )
    return SimpleNamespace(model=model, faces=faces, calibration=found)


@pytest.fixture(scope="session")
def crowd(tmp_path_factory):
    """Forty people in one ``flat`` folder, and twenty others in ``val``."""
    folder = tmp_path_factory.mktemp("crowd")
    write_people(folder / "val", range(400, 420), 4)
    write_people(folder / "train", range(300, 340), 6)
    (folder / "flat").mkdir()
    for path in folder.glob("train/*/*"):
        shutil.copy(path, folder / f"flat/{path.parent.name}_{path.name}")
    return folder


@pytest.fixture(scope="session")
def strangers(crowd, tmp_path_factory):
    """Models of three spaces: one of 8 dimensions, one with a κ, and an ONNX file."""
    folder, head = tmp_path_factory.mktemp("strangers"), dict(tiny_model()["head"], num_classes=40)
    kinds = dict(
        small=dict(neck=dict(type="FCNeck", out_channels=8)),
        sure=dict(kappa_head=KAPPA, joint=True),
        plain={},
    )
    for seed, (name, parts) in enumerate(kinds.items(), 1):
        settings = {"randomness.seed": seed, "train_cfg.max_epochs": 5}
        last = train(folder / f"{name}.py", crowd, tiny_model(head=head, **parts), **settings)
        shutil.copy(last, folder / f"{name}.pth")
    result("export", folder / "plain.pth", "--out", folder / "plain.onnx")
    return [folder / name for name in ("small.pth", "sure.pth", "plain.onnx")]


@pytest.fixture(scope="session")
def joined(strangers, crowd, tmp_path_factory):
    out = tmp_path_factory.mktemp("joined") / "ensemble.pth"
    return result("ensemble", *strangers, "--data", crowd / "flat", "--out", out)
