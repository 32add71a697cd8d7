"""Every command that takes a device: on a simulated one, and on a GPU where there is one."""

import os

import numpy as np
import pytest
import torch
from helpers import KAPPA, result, run, tiny_distiller, tiny_model, write_config
from mmengine.dist import get_rank
from processes import on_ranks
from simulated import DEVICE, DeviceError, play_cuda

from mmhyperface.engine.jobs import process_group
from mmhyperface.models.heads.margin import MarginHead

SHARDED = dict(type="PartialFCHead", num_classes=12, sample_rate=0.5, scale=16.0, m3=0.2)
RECIPE = {
    "optim_wrapper.type": "mmhyperface.GpuAmpOptimWrapper",
    "optim_wrapper.clip_grad": dict(max_norm=5.0),
    "clip_classifier": False,
    "train_dataloader.sampler.epoch_size": 48,
    "default_hooks.recognizer.min_center_rank": 0,
}


def write_plans(folder, data):
    """A pipeline of all three stages, which is also a comparison."""
    write_config(folder / "mu.py", data, tiny_model(head=SHARDED), **RECIPE)
    write_config(folder / "kappa.py", data, tiny_model(head=SHARDED, kappa_head=KAPPA), **RECIPE)
    student = dict(tiny_distiller(["@sure"]), cache=dict(path=str(folder / "cache"), views=1))
    write_config(folder / "student.py", data, student, **RECIPE)
    write_config(folder / "more.py", data, tiny_distiller([folder / "sure.pth"]), **RECIPE)
    faces = dict(type="FaceDataset", data_root=str(data / "test"))
    plan = dict(
        work_dir=str(folder),
        stages=dict(
            mu=dict(config="mu.py"),
            sure=dict(config="kappa.py", options=dict(load_from="@mu")),
            student=dict(config="student.py", options={"model.teacher.members": ["@sure"]}),
        ),
        evaluation=dict(config="mu.py", models=dict(both=["@sure", "@student"])),
        tempering=faces,
        rows=dict(sure=["@sure"], student=["@student"]),
        tests=dict(test=dict(dataset=faces)),
        reference="sure",
    )
    (folder / "plan.py").write_text("".join(f"{key} = {value!r}\n" for key, value in plan.items()))


def shared_commands(folder, data, strangers, crowd):
    """Those that several processes can run."""
    few, longer = crowd / "val", ("--cfg-options", "train_cfg.max_epochs=2")
    conv = "--estimate-centers", "--head", "conv", "--epochs", 1
    student = "--student", strangers[0], "--epochs", 1
    return [
        ("pipeline", folder / "plan.py"),
        ("compare", folder / "plan.py"),
        ("cache", folder / "more.py", "--out", folder / "more"),
        ("train", folder / "mu.py"),
        ("train", folder / "mu.py", "--resume", *longer),
        ("test", folder / "mu.py", folder / "student.pth"),
        ("embed", strangers[1], few, "--batch-size", 8, "--out", folder / "faces.npz"),
        ("fit-kappa", strangers[2], few, "--out", folder / "pooled.pth"),
        ("fit-kappa", folder / "mu.pth", data / "train", *conv, "--out", folder / "conv.pth"),
        ("ensemble", *strangers, "--data", few, "--out", folder / "all.pth"),
        ("distil", folder / "all.pth", "--data", few, *student, "--out", folder / "small.pth"),
    ]


def single_commands(folder, data, trained, crowd):
    model, gallery, photos = trained.student, folder / "g", sorted(data.glob("test/p20/*"))
    members, test, others = trained.members, data / "test", crowd / "val"
    teachers = "--teachers", *members, "--train-data", data / "train"
    return [
        ("fit-kappa", trained.first, data / "train", "--out", folder / "own.pth"),
        ("align", folder / "mu.pth", "--to", model, "--data", others, "--out", folder / "a.pth"),
        ("calibrate", model, others, "--far", 0.1, "--out", folder / "c.pth"),
        ("verify", *members, *photos[:2]),
        ("quality", folder / "c.pth", *photos),
        ("group", model, test, "--out", folder / "people.csv"),
        ("audit", model, test, "--out", folder / "audit"),
        ("gallery", "enrol", model, gallery, test),
        ("gallery", "calibrate", model, gallery, others, "--fpir", 0.1),
        ("gallery", "search", model, gallery, *photos),
        ("uncertainty", *members, test, "--samples", 100, "--out", folder / "u.csv"),
        ("report", model, test, *teachers, "--out", folder / "report"),
    ]


def run_all(commands, simulate):
    if simulate:
        play_cuda()
    launcher = "pytorch" if int(os.getenv("WORLD_SIZE", "1")) > 1 else "none"
    with process_group(launcher):
        for command in commands:
            status, _, log = run(*command, *["--launcher", launcher] * (launcher != "none"))
            assert status == 0, (command, get_rank(), log[-2000:])


@pytest.mark.slow
@pytest.mark.parametrize("where", ["simulated", "cuda"])
def test_every_command_runs_on_a_device(where, data, trained, strangers, crowd, tmp_path):
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    write_plans(tmp_path, data)
    shared = shared_commands(tmp_path, data, strangers, crowd)
    single = single_commands(tmp_path, data, trained, crowd)
    if where == "cuda":
        run_all(shared + single, False)
    else:
        on_ranks(2, run_all, shared, True)
        on_ranks(1, run_all, single, True)
    result("embed", strangers[1], crowd / "val", "--out", tmp_path / "here.npz")
    found, wanted = (np.load(tmp_path / name)["mu"] for name in ("faces.npz", "here.npz"))
    assert np.allclose(found, wanted, atol=1e-3)
    assert torch.load(tmp_path / "mu/epoch_2.pth")["optimizer"]["loss_scaler"]


def planted_faults(config):
    play_cuda()
    host, there, total = torch.ones(3), torch.ones(3).to(DEVICE), MarginHead._total
    MarginHead._total = lambda self, loss, norm: total(self, loss, norm * torch.ones(len(norm)))
    caught = []
    with process_group("pytorch"):
        for fault in (
            lambda: host + there,
            lambda: np.asarray(there * 2),
            lambda: host[there.long()],
            lambda: torch.rand(3, device=DEVICE, generator=torch.Generator()),
            lambda: torch.distributed.all_reduce(host),
            lambda: run("train", config),
        ):
            with pytest.raises(DeviceError) as error:
                fault()
            caught.append(str(error.value))
    return caught, (there[host.long()] * host.sum()).cpu().numpy().tolist()


@pytest.mark.slow
def test_the_simulated_device_catches_planted_faults(data, tmp_path):
    caught, allowed = on_ranks(1, planted_faults, write_config(tmp_path / "c.py", data))
    assert len(caught) == 6 and "mul mixes" in caught[-1] and allowed == [3, 3, 3]
