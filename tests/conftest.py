import functools
import gc
import inspect
import os
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import mmengine.config.utils
import pytest
import stock
import torch
from filelock import FileLock
from helpers import (
    KAPPA,
    SHORT_QUICKSTART,
    result,
    run,
    skip_formatting,
    tiny_distiller,
    tiny_model,
    train,
    write_people,
)
from torch.onnx._internal.exporter._registration import ONNXRegistry


def pytest_addoption(parser):
    parser.addoption("--face-data", help="a folder with lfw/, cfp/, packs/ and arcface_torch/")


def pytest_collection_finish():
    gc.set_threshold(200_000)  # As the command does.
    skip_formatting()
    # Each export would list ONNX's operators anew, and each `package::` config read its index.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    mmengine.config.utils.load = functools.cache(mmengine.config.utils.load)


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
def once(tmp_path_factory):
    """Build something in a folder of its own, once for all the workers of a session."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def built(name, build):
        folder, answer = base / name, base / f"{name}.pickle"
        with FileLock(base / f"{name}.lock"):
            if not answer.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                answer.write_bytes(pickle.dumps(build(folder)))
        return pickle.loads(answer.read_bytes())

    return built


def shared(build):
    """Make a session fixture of a function that takes its folder, and then other fixtures."""
    needs = list(inspect.signature(build).parameters)[1:]

    def fixture(request, once):
        others = [request.getfixturevalue(name) for name in needs]
        return once(build.__name__, lambda folder: build(folder, *others))

    fixture.__doc__ = build.__doc__
    return pytest.fixture(fixture, scope="session", name=build.__name__)


@shared
def data(folder):
    """Twelve people to train on, and five others with an odd number of images."""
    write_people(folder / "train", range(12), 8)
    write_people(folder / "test", range(20, 25), 5)
    return folder


@shared
def trained(folder, data):
    """Two members of different architectures in one space, and their student."""
    longer = {"train_cfg.max_epochs": 10, "default_hooks.checkpoint.interval": 10}
    first = train(folder / "first.py", data, **longer)
    other = dict(
        preprocess=dict(crop=(112, 96), size=(28, 24), channel_order="bgr"),
        backbone=dict(type="IResNet", depth=[1, 1, 1, 1], width=4),
    )
    head = dict(tiny_model()["head"], centers_from=str(first))
    second = train(folder / "second.py", data, tiny_model(head=head, **other), **longer)
    members = [
        train(path, data, tiny_model(kappa_head=KAPPA, **parts), load_from=str(start), **longer)
        for path, start, parts in ((folder / "m1.py", first, {}), (folder / "m2.py", second, other))
    ]
    student = train(folder / "student.py", data, tiny_distiller(members), **longer)
    return SimpleNamespace(first=first, second=second, members=members, student=student)


@pytest.fixture(scope="session")
def stock_runs(data, once):
    """By kind, a folder like examples/mmpretrain in which mmpretrain has trained its own models."""
    return lambda kind: once(
        kind, lambda folder: stock.train_members(stock.lay_out(folder, kind, data / "train"))
    )


@shared
def started(folder):
    """A short quickstart, with what it printed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        status, table, log = run("quickstart", "--cfg-options", *SHORT_QUICKSTART)
    assert status == 0, log
    return SimpleNamespace(folder=folder, table=table, log=log)


@pytest.fixture(params=["drawn", "real"])
def real(request):
    """Run a test on drawn faces, as ``None``, and again with the folder of real ones."""
    return request.getfixturevalue("face_data") if request.param == "real" else None


@shared
def calibrated(folder, trained):
    """The student, calibrated on thirty other people."""
    faces, model = write_people(folder / "faces", range(100, 130), 4), folder / "model.pth"
    found = result(
        "calibrate", trained.student, faces, "--far", 0.01, "--reject", 0.25, "--out", model
    )
    return SimpleNamespace(model=model, faces=faces, calibration=found)


@shared
def crowd(folder):
    """Forty people in one ``flat`` folder, and twenty others in ``val``."""
    write_people(folder / "val", range(400, 420), 4)
    write_people(folder / "train", range(300, 340), 6)
    (folder / "flat").mkdir()
    for path in folder.glob("train/*/*"):
        shutil.copy(path, folder / f"flat/{path.parent.name}_{path.name}")
    return folder


@shared
def strangers(folder, crowd):
    """Models of three spaces: one of 8 dimensions, one with a κ, and an ONNX file."""
    head = dict(tiny_model()["head"], num_classes=40)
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


@shared
def joined(folder, strangers, crowd):
    out = folder / "ensemble.pth"
    return result("ensemble", *strangers, "--data", crowd / "flat", "--out", out)
