"""Handing a model on: as an ONNX file, or as a checkpoint with nothing but the model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import mmhyperface
from mmhyperface.errors import InputError, optional
from mmhyperface.io.calibration import check_model, rule_of
from mmhyperface.io.checkpoints import RECORD, read_checkpoint
from mmhyperface.io.files import check_target, write_bytes
from mmhyperface.io.hub import local_file
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.io.onnx_networks import open_session
from mmhyperface.models import load_recognizer
from mmhyperface.models.onnx_export import HALF_RANGE, as_onnx
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import save_recognizer

FORMAT_VERSION = 1
_TOLERANCES = dict(mu=1e-3, kappa=1e-2)


def _metadata(model: Recognizer) -> dict[str, str]:
    preprocessing = dict(size=[CROP_SIZE] * 2, layout="NCHW", channel_order="rgb")
    fields: dict[str, Any] = dict(
        model.identity(),
        format_version=FORMAT_VERSION,
        written_by=mmhyperface.__version__,
        preprocessing=dict(preprocessing, mean=HALF_RANGE, std=HALF_RANGE),
        tempering=model.tempering,
    )
    if (calibration := model.calibration) is not None:
        check_model(calibration, fields, "The checkpoint's calibration", "Calibrate it again.")
        # The graph sees no mirror, so these are the thresholds that were fitted without one.
        asked = {key: calibration[key] for key in ("similarity", "far", "reject")}
        fields["thresholds"] = dict(rule_of(calibration, flip=False)._asdict(), **asked)
    return {
        k: value if isinstance(value, str) else json.dumps(value) for k, value in fields.items()
    }


def _differences(model: Recognizer, graph: bytes, images: Tensor) -> dict[str, float]:
    """Return the largest error of μ, and the largest relative error of κ."""
    session, worst = open_session(graph, "the exported graph"), dict[str, float]()
    fixed = session.get_inputs()[0].shape[0]
    for count in (fixed,) if isinstance(fixed, int) else (1, len(images) - 1):
        batch = images[torch.arange(-count, 0) % len(images)]
        with torch.no_grad():
            wanted = model.embed_arrays(batch, flip=False)
        found = session.run(None, {"data": ((batch - HALF_RANGE) / HALF_RANGE).numpy()})
        for output, values in zip(session.get_outputs(), found, strict=True):
            name = output.name
            error = np.abs(values - wanted[name]) / (wanted[name] if name == "kappa" else 1)
            worst[name] = float(np.maximum(worst.get(name, 0), error.max()))
    return worst


def export_onnx(model: str | Path, out: str | Path) -> dict[str, Any]:
    """Write an ONNX file that equals ``embed --no-flip``, after checking that it does.

    Its input ``data`` is arcface_torch's: ``(batch, 3, 112, 112)`` RGB, as ``(x − 127.5) / 127.5``.
    Its outputs are unit ``mu`` and, from a model that has one, tempered ``kappa``.

    Returns:
        ``out``, the ``metadata``, and the largest ``differences`` from PyTorch.
    """
    check_target(out, model)
    onnx, network = optional("onnx", "Exporting", "onnx onnxruntime"), load_recognizer(model)
    noise = torch.rand(4, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    images = (255 * nn.functional.interpolate(noise, CROP_SIZE, mode="bilinear")).round()
    try:
        graph = as_onnx(network)
        onnx.helper.set_model_props(graph, metadata := _metadata(network))
        differences = _differences(network, data := graph.SerializeToString(), images)
    except InputError:
        raise
    except Exception as error:  # The errors of torch, onnx and onnxruntime share no base class.
        raise InputError(f"{model} cannot be expressed in ONNX: {error}") from error
    if not all(value <= _TOLERANCES[name] for name, value in differences.items()):
        raise InputError(
            f"The ONNX graph of {model} differs from PyTorch by {differences}, so {out} was not "
            "written. Use a backbone that does not branch on its input's values or batch size."
        )
    write_bytes(out, data)
    outputs = [output.name for output in graph.graph.output]
    return dict(out=str(out), outputs=outputs, metadata=metadata, differences=differences)


def publish(model: str | Path, out: str | Path) -> dict[str, Any]:
    """Copy a checkpoint without its classifier, its training state, its config and its paths."""
    check_target(out, model)
    dropped = sorted(read_checkpoint(model).keys() - {"state_dict", RECORD})
    save_recognizer(out, load_recognizer(model), calibrated=True)
    sizes = [local_file(path).stat().st_size for path in (model, out)]
    return dict(out=str(out), bytes_before=sizes[0], bytes=sizes[1], dropped=dropped)
