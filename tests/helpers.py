"""Drawn faces, tiny configs, and ways to run the product."""

import contextlib
import io
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import cv2
import mmengine.config.config
import numpy as np
import pytest
import torch
from mmengine.config import Config

from mmhyperface.cli import main
from mmhyperface.scoring.scorers import MLS, Cosine
from mmhyperface.structures.embedding import FaceEmbedding

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/*.md")])
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.S)


def skip_formatting():
    """yapf takes a fifth of a short run, only to lay out the config's text for the log."""
    mmengine.config.config.FormatCode = lambda text, **_: (text, False)


def draw_face(person, number):
    """A smooth pattern of its own for each person, mirror-symmetric, with some noise on top."""
    half = np.random.default_rng(person).uniform(30, 225, (6, 3, 3))
    pattern = np.concatenate([half, half[:, ::-1]], axis=1)
    pattern += np.random.default_rng([person, number]).normal(0, 45, pattern.shape)
    return cv2.resize(pattern.clip(0, 255).astype(np.uint8), (112, 112))


def write_people(folder, people, images):
    for person in people:
        (folder / f"p{person:02}").mkdir(parents=True)
        for number in range(images):
            path = folder / f"p{person:02}" / f"{number}.png"
            stored = cv2.IMWRITE_PNG_COMPRESSION, 0  # Decoding would take a tenth of all the time.
            cv2.imwrite(str(path), draw_face(person, number)[..., ::-1], stored)
    return folder


def random_images(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (count, 3, 112, 112), generator=generator, dtype=torch.uint8)


def tiny_model(**parts):
    return {
        "type": "FaceRecognizer",
        "preprocess": dict(size=16),
        "backbone": dict(type="PlainNet", channels=[8, 16], strides=[2, 2]),
        "neck": dict(type="FCNeck", out_channels=16),
        "head": dict(type="MarginHead", num_classes=12, scale=16.0, m3=0.2),
        **parts,
    }


SHORT_QUICKSTART = "train_cfg.max_epochs=1", "train_dataloader.sampler.epoch_size=128"
KAPPA = dict(type="RvMFHead", channels=8)
SGD = {"optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.02, momentum=0.9)}


def tiny_distiller(members, **student):
    return dict(
        type="BEADistiller",
        student=tiny_model(**{"head": None, "kappa_head": KAPPA, **student}),
        teacher=dict(type="BEATeacher", members=[str(member) for member in members]),
    )


def write_config(path, data, model=None, **settings):
    """Write a config that trains on ``data/train`` and tests on ``data/test``."""
    pipeline = [dict(type="RandomMirror"), dict(type="RandomWarp"), dict(type="RandomDegrade")]
    cfg = Config.fromfile(str(ROOT / "configs/_base_/default_runtime.py")).to_dict()
    cfg.update(
        model=model or tiny_model(),
        work_dir=str(path.with_suffix("")),
        train_dataloader=dict(
            batch_size=24,
            drop_last=True,
            dataset=dict(type="FaceDataset", data_root=str(data / "train"), pipeline=pipeline),
            sampler=dict(type="FaceSampler"),
        ),
        test_dataloader=dict(
            batch_size=8,
            dataset=dict(type="FaceDataset", data_root=str(data / "test")),
            sampler=dict(type="DefaultSampler", shuffle=False),
        ),
        test_evaluator=dict(type="MLSMetric", fars=[1e-2], reject=[0.2]),
        test_cfg=dict(),
        optim_wrapper=dict(optimizer=dict(type="AdamW", lr=1e-2)),
        train_cfg=dict(by_epoch=True, max_epochs=1),
    )
    config = Config(cfg, format_python_code=False)
    config.merge_from_dict(settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    config.dump(str(path))
    return path


def run(*args):
    """Run the command in this process; return its status, output and log."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(arg) for arg in args])
    if torch.__version__ < "2.7" and "Exporting needs torch 2.7" in err.getvalue():
        pytest.skip("exporting needs torch 2.7")
    return status, out.getvalue(), err.getvalue()


def result(*args):
    status, out, err = run(*args, "--json")
    assert status == 0, err[-2000:]
    return json.loads(out)


def refusal(*args):
    """Run a command that must fail, and return its one message."""
    status, out, err = run(*args)
    assert (status, out) == (1, ""), err[-2000:]
    assert "Traceback" not in err and "Epoch(train)" not in err
    return err.rpartition("error: ")[2]


def train(path, data, model=None, *flags, **settings):
    return Path(result("train", write_config(path, data, model, **settings), *flags)["checkpoint"])


def benchmark(name, model, folder, *options):
    """The arguments that test a model by one of the shipped benchmark configs."""
    config = ROOT / f"configs/_base_/benchmarks/{name}.py"
    options = f"test_root={folder}", "test_dataloader.num_workers=0", *options
    return config, model, "--work-dir", folder / "work", "--cfg-options", *options


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


class Payload:
    """Makes a folder if it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def script(name, *args, cwd=None, check=True, **variables):
    """Run one of the scripts in tools/, on the CPU."""
    env = dict(os.environ, PYTHON=sys.executable, PORT=free_port(), OMP_NUM_THREADS="1")
    env.update(CUDA_VISIBLE_DEVICES="", **variables)
    command = [str(ROOT / "tools" / name), *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return done


def python(code, cwd=None):
    """Run code in a fresh interpreter and return what it prints."""
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def score_pairs(pairs, mu, kappa=None):
    """By the package's MLS, untempered, or without a κ by its cosine."""
    return (Cosine() if kappa is None else MLS()).pairs(pairs, FaceEmbedding(mu, kappa))
