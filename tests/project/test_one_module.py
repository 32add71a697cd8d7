"""A new part, benchmark or family of weights is one module, and no line elsewhere."""

import sys
from importlib import import_module, reload

import numpy as np
import pytest
import torch
from helpers import random_images, result, run, tiny_model, weights
from mmengine.config import Config

from mmhyperface import apis, registry
from mmhyperface.cli import arguments, scores
from mmhyperface.errors import InputError


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    added = []

    def add(package, name, code):
        (folder := tmp_path / "added").mkdir()
        (folder / f"{name}.py").write_text(code)
        home = import_module(f"mmhyperface.{package}")
        monkeypatch.setattr(home, "__path__", [*home.__path__, str(folder)])
        added.append(f"{home.__name__}.{name}")

    yield add
    for name in added:
        sys.modules.pop(name, None)


@pytest.fixture
def embedded(data, trained, tmp_path):
    result("embed", trained.student, data / "test", "--out", tmp_path / "e.npz")
    result("pairs", data / "test", "--out", tmp_path / "pairs.txt")
    return tmp_path / "e.npz", tmp_path / "pairs.txt"


def test_python_scores_files_and_arrays_as_the_command_does(embedded, data, trained):
    file, pairs = embedded
    wanted = result("score", file, "--pairs", pairs)
    for given in (file, apis.embed(apis.load_model(trained.student), data / "test")):
        found = apis.score(given, pairs=pairs)
        assert (found["eer"], found["accuracy"]) == (wanted["eer"], wanted["accuracy"])
    with pytest.raises(InputError, match="Did you mean pairs"):
        apis.score(file, pair=pairs)


BENCHMARK = """
from mmhyperface.evaluation.benchmarks import Benchmark, Option

def run(features, analysis, starting_with):
    embeddings = features.embeddings
    share = sum(name.startswith(starting_with) for name in embeddings.names) / len(embeddings)
    return features.result(dict(share=share))

BENCHMARKS = [Benchmark(Option("starting_with", "a name's start"), run, has_pairs=False)]
"""


def test_a_benchmark_reaches_the_command(add_module, embedded, monkeypatch):
    add_module("evaluation.benchmarks", "named", BENCHMARK)
    monkeypatch.setitem(arguments.COMMANDS, "score", arguments.COMMANDS["score"])
    reload(scores)  # It finds the benchmarks' flags as the program starts.
    assert result("score", embedded[0], "--starting-with", "p21")["share"] == 0.2
    assert "20.00" in run("score", embedded[0], "--starting-with", "p21")[1]


FAMILY = """
from mmhyperface.models.families import Family

def translate(weights):
    return {model}, {{key.lower(): value for key, value in weights.state.items()}}

FAMILY = Family("loud ones", lambda weights: "NECK.FC.WEIGHT" in weights.state, translate)
"""


def test_a_family_reaches_convert(add_module, trained, tmp_path):
    add_module("models.families", "loud", FAMILY.format(model=tiny_model()))
    torch.save({k.upper(): v for k, v in weights(trained.first).items()}, tmp_path / "loud.pt")
    done, images = (
        result("convert", tmp_path / "loud.pt", "--out", tmp_path / "m.pth"),
        random_images(2),
    )
    mus = (apis.load_model(path)(images).mu.detach() for path in (done["out"], trained.first))
    np.testing.assert_array_equal(*mus)
    assert done["classes"] == 12


@pytest.mark.parametrize(
    ("package", "kind", "name"),
    [
        ("models", "MODELS", "BEADistiller"),
        ("models", "MODELS", "PFEGHead"),
        ("datasets", "TRANSFORMS", "RandomDegrade"),
        ("engine", "HOOKS", "CurveHook"),
        ("evaluation", "METRICS", "MLSMetric"),
    ],
)
def test_a_config_imports_a_registered_part_from_its_package(package, kind, name, tmp_path):
    code = f"from mmhyperface.{package} import {name}\npart = dict(type={name})\n"
    (tmp_path / "c.py").write_text(code)
    assert Config.fromfile(str(tmp_path / "c.py")).part.type is getattr(registry, kind).get(name)
    assert not hasattr(import_module(f"mmhyperface.{package}"), "Linear")
