"""Handing a model on: as an ONNX file, or as a checkpoint with nothing but the model."""

import io
import json
import warnings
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
from mmhyperface.models import load_recognizer
from mmhyperface.models.backbones.onnx import OnnxBackbone, open_session
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import save_recognizer

FORMAT_VERSION = 1
_OPSET = 17
_HALF_RANGE = 127.5
_TOLERANCES = dict(mu=1e-3, kappa=1e-2)


class _Front(nn.Module):
    """From arcface_torch's input to the backbone's."""

    def __init__(self, model: Recognizer) -> None:
        super().__init__()
        self.preprocess = model.preprocess

    def forward(self, images: Tensor) -> Tensor:
        return self.preprocess(images * _HALF_RANGE + _HALF_RANGE)


class _Back(nn.Module):
    """From the images or, for a backbone that is ONNX already, from its output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if x.ndim == 2:
            mu, kappa, _ = self.model.embed_features(x[:, :, None, None])
        else:
            mu, kappa, _ = self.model.embed_once(x * _HALF_RANGE + _HALF_RANGE)
        return (mu, self.model.temper(kappa)) if self.model.has_kappa else (mu,)


def _trace(onnx: Any, module: nn.Module, example: Tensor, source: str, outputs: list[str]) -> Any:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # Whether the trace holds for other inputs is checked afterwards, on two batch sizes.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[source],
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (source, *outputs)},
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _spliced(onnx: Any, model: Any, example: Tensor, outputs: list[str]) -> Any:
    """Put our own parts before and after an ONNX backbone's graph."""
    front = _trace(onnx, _Front(model), example, "data", ["front_output"])
    back = _trace(onnx, _Back(model), torch.ones(2, model.feature_shape[0]), "back_input", outputs)
    inner = onnx.load_from_string(model.backbone.graph.numpy().tobytes())
    inner = optional("onnx.version_converter", "ONNX", "onnx").convert_version(inner, _OPSET)
    weights = {tensor.name for tensor in inner.graph.initializer}
    for entry in [entry for entry in inner.graph.input if entry.name in weights]:
        inner.graph.input.remove(entry)
    del inner.graph.value_info[:]  # These shapes may speak of a batch of one.
    inner = onnx.compose.add_prefix(inner, "backbone/")
    front = onnx.compose.add_prefix(front, "front/", rename_inputs=False, rename_outputs=False)
    inner.ir_version = front.ir_version
    inner = onnx.compose.merge_models(front, inner, [("front_output", inner.graph.input[0].name)])
    whole = onnx.compose.merge_models(inner, back, [(inner.graph.output[0].name, "back_input")])
    opsets = {opset.domain: opset.version for opset in whole.opset_import}
    del whole.opset_import[:]
    whole.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in opsets.items())
    return whole


def _metadata(model: Recognizer) -> dict[str, str]:
    preprocessing = dict(size=[CROP_SIZE] * 2, layout="NCHW", channel_order="rgb")
    fields: dict[str, Any] = dict(
        model.identity(),
        format_version=FORMAT_VERSION,
        written_by=mmhyperface.__version__,
        preprocessing=dict(preprocessing, mean=_HALF_RANGE, std=_HALF_RANGE),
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
    for batch in images.split([1, len(images) - 1]):
        with torch.no_grad():
            wanted = model.embed_arrays(batch, flip=False)
        found = session.run(None, {"data": ((batch - _HALF_RANGE) / _HALF_RANGE).numpy()})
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
    outputs = ["mu", "kappa"][: 1 + network.has_kappa]
    noise = torch.rand(4, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    images = (255 * nn.functional.interpolate(noise, CROP_SIZE, mode="bilinear")).round()
    example = torch.zeros(2, 3, CROP_SIZE, CROP_SIZE)
    try:
        if isinstance(getattr(network, "backbone", None), OnnxBackbone):
            graph = _spliced(onnx, network, example, outputs)
        else:
            graph = _trace(onnx, _Back(network), example, "data", outputs)
        graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = network.dim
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
    return dict(out=str(out), outputs=outputs, metadata=metadata, differences=differences)


def publish(model: str | Path, out: str | Path) -> dict[str, Any]:
    """Copy a checkpoint without its classifier, its training state, its config and its paths."""
    check_target(out, model)
    dropped = sorted(read_checkpoint(model).keys() - {"state_dict", RECORD})
    save_recognizer(out, load_recognizer(model), calibrated=True)
    sizes = [local_file(path).stat().st_size for path in (model, out)]
    return dict(out=str(out), bytes_before=sizes[0], bytes=sizes[1], dropped=dropped)
