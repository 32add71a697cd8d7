"""The scripts that time things run on tiny inputs, in this process. Nothing is timed here."""

import importlib
import re

import numpy as np
import pytest
from helpers import ROOT, result

TINY = "--share", "0.0002"


class FirstLapError(Exception):
    pass


@pytest.fixture
def script(monkeypatch):
    """Load a script that starts no process, and whose networks are tiny."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("BENCHMARK_SHARE", "1")  # So that it is restored.
    timing, training = map(importlib.import_module, ("timing", "speed_training"))

    def alternate(programs, device, folder, *_):
        def lap():
            """As in a real run, each program is still alive when the next starts."""
            alternate(programs[1:], device, folder)
            raise FirstLapError

        if programs:
            with pytest.raises(FirstLapError):
                programs[0](timing.Stage(device, folder, lap))
        return [timing.Timing(np.ones(1), 1.0) for _ in programs]

    for name in training.NETWORKS:
        parts = dict(backbone=dict(type="PlainNet", channels=[4] * 4, strides=[2] * 4))
        monkeypatch.setitem(training.NETWORKS, name, dict(parts, neck=dict(type="FCNeck")))
    monkeypatch.setattr(training, "TEACHERS", [parts["backbone"]] * 2)

    def load(name):
        module = importlib.import_module(name)
        monkeypatch.setattr(module, "apart", lambda work, *own: work(*own), raising=False)
        monkeypatch.setattr(module, "alternate", alternate, raising=False)
        return module

    return load


@pytest.mark.slow
def test_speed_prints_each_row_against_each_baseline(script, capsys):
    speed = script("speed")
    # The other rows are the same code with another network or number.
    rows = "sampled step-mobilefacenet loading hypersface bea-kd normaliser ijb search decompose"
    rows += " inference-mobilefacenet onnx-mobilefacenet onnx-foreign start"
    speed.main([*rows.split(), "--device", "cpu", *TINY])
    lines = sum(len(speed.ROWS[own].ours) * len(speed.ROWS[own].baselines) for own in rows.split())
    assert capsys.readouterr().out.count("1× (1 to 1)") == lines


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "line", "count"),
    [
        ("scale", r"\d s +[\d.]+ GB$", 19),
        ("growth calibrate remove", r"\d×$", 2),
        ("galleries", r"GB|FAISS.*×|100.0% of the exact", 8),
    ],
)
def test_a_script_prints_all_of_its_figures(script, capsys, name, line, count):
    name, *rows = name.split()
    script(name).main([*rows, *TINY])
    assert len(re.findall(line, capsys.readouterr().out, re.M)) == count


def test_busy_prints_a_row_for_each_command(script, capsys, monkeypatch):
    def seconds(words, folder, settings):
        monkeypatch.chdir(folder)
        return len(settings) or 9 * bool(result(*words))

    monkeypatch.setattr(busy := script("busy"), "seconds", seconds)
    busy.main(["--busy", "0", "--share", "0.2"])
    assert capsys.readouterr().out.count("| 0 | 9 s | 1 s | 2 s |") == 2
