"""Handing a model on: as an ONNX file, or as a checkpoint with nothing but the model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import mmhyperface
from mmhyperface.apis.aligning import embed_alike
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError, warn
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.inference.deciding import calibration_of, decision_of
from mmhyperface.io.checkpoints import RECORD, digest_weights, read_checkpoint
from mmhyperface.io.files import check_target, write_bytes
from mmhyperface.io.hub import local_file
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer, save_recognizer
from mmhyperface.onnx.exporting import HALF_RANGE, as_onnx
from mmhyperface.onnx.graphs import EXPORT_VERSION, library, merge_outputs, sealed
from mmhyperface.onnx.networks import open_session
from mmhyperface.onnx.quantising import quantise
from mmhyperface.scoring.ratio import Ratio
from mmhyperface.scoring.scorers import chosen
from mmhyperface.structures.embedding import FaceEmbedding

_TOLERANCES = dict(mu=1e-3, kappa=1e-2)
_MEASURED_FACES = 2000


def _metadata(model: Recognizer, ratio: Ratio | None) -> dict[str, str]:
    preprocessing = dict(size=[CROP_SIZE] * 2, layout="NCHW", channel_order="rgb")
    fields: dict[str, Any] = dict(
        model.identity(),
        format_version=EXPORT_VERSION,
        written_by=mmhyperface.__version__,
        preprocessing=dict(preprocessing, mean=HALF_RANGE, std=HALF_RANGE),
        **model.scorer.stored(),
    )
    if "scorer" not in model.parts:  # It decides by the usual one.
        del fields["scorer"]
    if (calibration := calibration_of(model)) is not None:
        # The graph sees no mirror, so these are the thresholds that were fitted without one.
        asked = {key: calibration[key] for key in ("similarity", "far", "reject")}
        fields["thresholds"] = dict(decision_of(calibration, flip=False)._asdict(), **asked)
        if asked["similarity"] not in ("mls", "cosine"):
            # A program that still scores by MLS would let everybody in. This makes it fail.
            line = [fields["thresholds"].pop(key) for key in ("slope", "intercept")]
            fields["thresholds"]["log_odds"] = line
    if ratio:  # Its vectors are corrected already, and so lie in a space of their own.
        left = ratio._replace(means=0 * ratio.means, directions=ratio.directions[:0])
        for key in ("space_id", "weights"):
            fields[key] = digest_weights({}, [fields[key], fields["ratio"]["vectors"]])
        fields["ratio"] = left.stored()
    return {
        k: value if isinstance(value, str) else json.dumps(value) for k, value in fields.items()
    }


def _differences(
    model: Recognizer, graph: bytes, images: Tensor, corrected: bool
) -> dict[str, float]:
    """Return the largest error of μ, and the largest relative error of κ."""
    session, worst = open_session(graph, "the exported graph"), dict[str, float]()
    fixed = session.get_inputs()[0].shape[0]
    for count in (fixed,) if isinstance(fixed, int) else (1, len(images) - 1):
        batch = images[torch.arange(-count, 0) % len(images)]
        with torch.no_grad():
            wanted = model.embed_arrays(batch, flip=False)
        if corrected:
            faces = FaceEmbedding(wanted["mu"], wanted["kappa_raw"])
            wanted["mu"] = chosen(model.scorer, "llr").vectors(faces)
        found = session.run(None, {"data": ((batch - HALF_RANGE) / HALF_RANGE).numpy()})
        for output, values in zip(session.get_outputs(), found, strict=True):
            name = output.name
            error = np.abs(values - wanted[name]) / (wanted[name] if name == "kappa" else 1)
            worst[name] = float(np.maximum(worst.get(name, 0), error.max()))
    return worst


def export_onnx(
    model: str | Path,
    out: str | Path,
    single_output: bool = False,
    int8: bool = False,
    data: Data | None = None,
    corrected: bool = False,
) -> dict[str, Any]:
    """Write an ONNX file that equals ``embed --no-flip``, after checking that it does.

    Its input ``data`` is arcface_torch's: ``(batch, 3, 112, 112)`` RGB, as ``(x − 127.5) / 127.5``.
    Its outputs are unit ``mu`` and, from a model that has one, tempered ``kappa``.

    Args:
        model: A checkpoint, an ``.onnx`` or a saved ensemble.
        out: The file to write.
        single_output: Give only ``embedding``, which is ``kappa · mu``, as insightface needs.
        int8: Store the weights in 8 bits, so that it equals the model only nearly.
        data: For ``int8``, faces on which to measure how far μ moves.
        corrected: With ``single_output``, give the vector that the scorer has corrected, so that
            a plain cosine gains too. It does not match embeddings that were stored without this.

    Returns:
        ``out``, the ``metadata``, and the float graph's largest ``differences`` from PyTorch.
        Under ``int8``, the ``bytes`` and ``float_bytes``, and the mean ``degrees`` on ``images``.
    """
    check_target(out, "an ONNX model", model)
    if data is not None and not int8:
        raise InputError("--data measures what --int8 changes. Add --int8, or leave out --data.")
    if corrected and (data is not None or not single_output):
        raise InputError("--corrected goes with --single-output, and without --data.")
    faces = None if data is None else open_faces(data)
    onnx, network = library("onnx"), load_recognizer(model)
    if corrected and not network.scorer.ratio:
        raise InputError(f"{model} has no correction. Run 'mmhyperface fit-kappa' on it.")
    ratio = Ratio.read(network.scorer.ratio or {}) if corrected else None
    noise = torch.rand(4, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    images = (255 * nn.functional.interpolate(noise, CROP_SIZE, mode="bilinear")).round()
    try:
        graph = as_onnx(network, ratio)
        differences = _differences(network, graph.SerializeToString(), images, corrected)
    except InputError:
        raise
    except Exception as error:  # The errors of torch, onnx and onnxruntime share no base class.
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"{model} cannot be expressed in ONNX: {reason}. Use a backbone, κ head and fusion "
            "rule whose operations ONNX has, and that do not branch on values or the batch size."
        ) from error
    if not all(value <= _TOLERANCES[name] for name, value in differences.items()):
        raise InputError(
            f"The ONNX graph of {model} differs from PyTorch by {differences}, so {out} was not "
            "written. Use a backbone that does not branch on its input's values or batch size."
        )
    done: dict[str, Any] = dict(out=str(out), differences=differences)
    merged = single_output and network.has_kappa
    metadata = dict(_metadata(network, ratio), length="kappa" if merged else "one")
    if int8:
        done["int8"] = dict(float_bytes=graph.ByteSize())
        quantise(graph.graph)
        metadata["weights"] = digest_weights({}, [metadata["weights"], "int8"])
        if metadata.pop("thresholds", None):
            message = f"The thresholds are the float model's, and were left out. Calibrate {out}."
            warn(message)
    if merged:
        merge_outputs(graph.graph)
    onnx.helper.set_model_props(graph, metadata)
    write_bytes(out, sealed(graph.SerializeToString()))
    if int8:
        done["int8"]["bytes"] = Path(out).stat().st_size
    if faces is not None:
        both = embed_alike([network, load_recognizer(out)], faces, _MEASURED_FACES)
        degrees = degrees_between(*both)
        done["int8"].update(images=len(degrees), degrees=float(degrees.mean()))
    return dict(done, outputs=[output.name for output in graph.graph.output], metadata=metadata)


def publish(model: str | Path, out: str | Path) -> dict[str, Any]:
    """Copy a checkpoint without its classifier, its training state, its config and its paths."""
    check_target(out, "a checkpoint", model)
    dropped = sorted(read_checkpoint(model).keys() - {"state_dict", RECORD})
    save_recognizer(out, load_recognizer(model), calibrated=True)
    sizes = [local_file(path).stat().st_size for path in (model, out)]
    return dict(out=str(out), bytes_before=sizes[0], bytes=sizes[1], dropped=dropped)
