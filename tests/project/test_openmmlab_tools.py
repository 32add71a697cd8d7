"""mim, MMEngine's hub, and mmpretrain's functions and scripts, on our configs."""

import json
import os
import runpy
import subprocess
import sys
from unittest import mock

import cv2
import pytest
import torch
from helpers import ROOT, python, random_images, result, write_config
from processes import on_ranks
from stock import TOOLS, tool

import mmhyperface
from mmhyperface.apis import load_model
from mmhyperface.errors import InputError

NAME = "cosface_plainnet_lfw"
CONFIG = ROOT / f"configs/cosface/{NAME}.py"


def mim(folder, *lines):
    """Run mim's commands, and in this same process the scripts that it would start."""
    os.environ["HOME"] = str(folder)  # mim makes folders there as it is imported.
    from mim.cli import cli

    def start(command, env):
        sys.argv = command[1:]
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(command[1], run_name="__main__")
        return ended.value.code

    os.chdir(folder)
    with mock.patch("subprocess.check_call", start):
        for command, *words in lines:
            cli([command, "mmhyperface", *map(str, words)], standalone_mode=False)


@pytest.mark.slow
def test_mim_trains_and_tests_with_the_editable_install(data, tmp_path):
    config = write_config(tmp_path / "run.py", data)
    tested = "--checkpoint", "run/epoch_1.pth", "--out", "figures.json"
    on_ranks(1, mim, tmp_path, ["train", config], ["test", config, *tested])
    wanted = result("test", config, tmp_path / "run/epoch_1.pth")
    assert json.loads((tmp_path / "figures.json").read_text()) == pytest.approx(wanted)


@pytest.mark.slow
def test_the_hub_and_mmpretrain_build_our_models():
    code = f"""
import mmhyperface.registry, mmpretrain
from mmengine.hub import get_model
built = [get_model("mmhyperface::cosface/{NAME}.py"), mmpretrain.get_model("{NAME}")]
assert set(mmhyperface.list_models()) < set(mmpretrain.list_models())
print([(type(model).__name__, model.dim) for model in built])
"""
    assert python(code).endswith(str([("FaceRecognizer", 128)] * 2))


def test_models_are_listed_and_built_by_name():
    assert mmhyperface.list_models("cosface*lfw") == [NAME]
    assert not mmhyperface.list_models("pipeline") and len(mmhyperface.list_models()) > 30
    model = mmhyperface.get_model(NAME, neck=dict(out_channels=24))
    assert model(random_images(2)).mu.shape == (2, 24) and not model.training
    assert mmhyperface.get_model("bea-kd_plainnet_lfw").has_kappa  # No teacher is at hand.
    with pytest.raises(InputError, match=f"Did you mean {NAME}"):
        mmhyperface.get_model("cosface_plain_lfw")
    with pytest.raises(InputError, match="No weights are published"):
        mmhyperface.get_model(NAME, pretrained=True)


def test_a_model_by_its_config_takes_a_checkpoints_weights(trained):
    config, images = trained.student.parent.with_suffix(".py"), random_images(2)
    built, loaded = mmhyperface.get_model(config, trained.student), load_model(trained.student)
    torch.testing.assert_close(built(images), loaded(images))
    assert built.identity() == loaded.identity()
    with pytest.raises(InputError, match="does not fit the model"):
        mmhyperface.get_model(NAME, trained.student)


def test_a_config_prints_in_full_by_our_command_and_by_mmpretrains():
    options = "--cfg-options", "train_cfg.max_epochs=7"
    printed = result("configs", "--print", f"mmhyperface::cosface/{NAME}.py", *options)
    assert printed["train_cfg"]["max_epochs"] == 7 and "PlainNet" in str(printed["model"])
    command = [sys.executable, TOOLS / "misc/print_config.py", CONFIG]
    assert "type='PlainNet'" in subprocess.check_output(command, text=True)


def test_mmpretrain_browses_our_dataset(data, tmp_path):
    where = [
        f"train_dataloader.dataset.{key}" for key in (f"data_root={data}/test", "ann_file=None")
    ]
    flags = "--not-show", "--show-number=2", "--channel-order=RGB", "--mode=original", "-o", "seen"
    tool(tmp_path, "visualization/browse_dataset.py", [CONFIG, *flags, "--cfg-options", *where])
    shown, face = (cv2.imread(str(p)) for p in (tmp_path / "seen/1.jpg", data / "test/p20/1.png"))
    # Its label is written over the top.
    assert abs(cv2.resize(shown, (112, 112))[60:].astype(int) - face[60:]).mean() < 3
