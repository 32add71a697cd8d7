import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

USE = """
import mmhyperface.registry
from mmengine.config import Config
from mmhyperface.cli import main

assert Config.fromfile("mine.py").model.backbone.depth == 50
main(["configs", "--json"])
"""


@pytest.mark.slow
def test_a_wheel_holds_the_configs_and_they_can_be_listed_and_inherited(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    clutter = shutil.ignore_patterns("__pycache__")
    for name in ("mmhyperface", "configs", "tools"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=clutter)
    for name in ("pyproject.toml", "setup.cfg", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    flags = "--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--target", site
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    shutil.rmtree(source)

    for path in (ROOT / "mmhyperface").glob("[!.]*/**/*.*"):
        assert path.suffix == ".pyc" or (site / path.relative_to(ROOT)).is_file()
    (tmp_path / "mine.py").write_text(
        '_base_ = "mmhyperface::arcface/arcface_r50_8xb128-20e_ms1mv3.py"'
    )
    env = dict(os.environ, PYTHONPATH=str(site))
    found = json.loads(subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path, env=env))
    assert found["folder"] == str(site / "mmhyperface/.mim/configs")
    configs = sorted(path.relative_to(ROOT / "configs") for path in ROOT.glob("configs/**/*.py"))
    assert set(found["configs"]) == {f"mmhyperface::{path}" for path in configs}
