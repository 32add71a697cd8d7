"""The checksum at the end of an exported graph."""

import numpy as np
import pytest
from helpers import ROOT

from mmhyperface.errors import InputError
from mmhyperface.onnx.graphs import read_graph

onnx = pytest.importorskip("onnx")
EXPORT = ROOT / "tests/released/stored/2/single.onnx"


def test_a_flipped_bit_before_the_seal_is_noticed(tmp_path):
    sound, rng = read_graph(EXPORT), np.random.default_rng(0)
    for place in rng.integers(sound.rindex(b"checksum") - 4, size=200):
        damaged = bytearray(sound)
        damaged[place] ^= 1 << rng.integers(8)
        (tmp_path / "m.onnx").write_bytes(damaged)
        with pytest.raises(InputError, match=r"is damaged|cut short"):
            read_graph(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda model: None,
        lambda model: setattr(model, "doc_string", "optimised"),
        lambda model: model.metadata_props.add(key="tool", value="another"),
        lambda model: model.functions.add(name="stored after the metadata"),
        lambda model: model.ClearField("metadata_props"),
    ],
)
def test_a_graph_that_another_tool_saved_still_opens(tmp_path, rewrite):
    rewrite(model := onnx.load(EXPORT))
    onnx.save(model, tmp_path / "m.onnx")
    assert read_graph(tmp_path / "m.onnx") == model.SerializeToString()
