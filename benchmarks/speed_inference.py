"""The rows of ``speed.py`` that embed decoded crops, without the mirror."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from speed_training import NETWORKS, plain_network
from timing import Program, Row, Stage

BATCH = dict(cpu=12, cuda=192)


def _crops(device: str) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(BATCH[device], 112, 112, 3), dtype=np.uint8)


def _normalised(crops: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(crops.transpose(0, 3, 1, 2)) / np.float32(127.5) - 1


def _write_model(network: str, folder: Path) -> None:
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    head = dict(type="RvMFHead", channels=48, use_norm=True)  # As fit-kappa adds it.
    save_recognizer(folder / "model.pth", FaceRecognizer(**NETWORKS[network], kappa_head=head))


def _write_exports(network: str, folder: Path) -> None:
    from mmhyperface.apis import export_onnx

    _write_model(network, folder)
    export_onnx(folder / "model.pth", folder / "model.onnx")
    export_onnx(folder / "model.pth", folder / "int8.onnx", int8=True)


def _write_foreign(folder: Path) -> None:
    """As arcface_torch exports a backbone: by torch's older exporter, with opset 11."""
    torch.onnx.export(
        plain_network(NETWORKS["mobilefacenet"], "cpu").eval(),
        (torch.zeros(1, 3, 112, 112),),
        folder / "model.onnx",
        input_names=["data"],
        dynamic_axes=dict(data={0: "batch"}),
        opset_version=11,
        dynamo=False,
    )


def inferencer(file: str, stage: Stage) -> None:
    from mmhyperface.apis import FaceInferencer

    embed, crops = FaceInferencer(stage.folder / file, stage.device, False), _crops(stage.device)
    stage.repeat(lambda: embed(crops, len(crops), progress=False))


def plain_session(stage: Stage) -> None:
    """As insightface opens a file, but with as many threads as the other programs have."""
    import onnxruntime

    options, crops = onnxruntime.SessionOptions(), _crops(stage.device)
    options.intra_op_num_threads = torch.get_num_threads()
    providers = [f"{stage.device.upper()}ExecutionProvider"]
    session = onnxruntime.InferenceSession(stage.folder / "model.onnx", options, providers)
    stage.repeat(lambda: session.run(None, {"data": _normalised(crops)}))


@torch.no_grad()
def eager(network: str, stage: Stage) -> None:
    model, crops = plain_network(NETWORKS[network], stage.device).eval(), _crops(stage.device)
    stage.repeat(lambda: model(torch.from_numpy(_normalised(crops)).to(stage.device)).cpu())


def _write_crops(folder: Path) -> None:
    from mmhyperface.io.images import encode_image

    _write_model("mobilefacenet", folder)
    for number, crop in enumerate(_crops("cpu")[:2]):
        (folder / f"{number}.png").write_bytes(encode_image(crop, ".png"))


def python(arguments: str, stage: Stage) -> None:
    command = [sys.executable, *arguments.split(",")]
    stage.repeat(lambda: subprocess.run(command, cwd=stage.folder, check=True, capture_output=True))


def _peers(network: str) -> dict[str, Program]:
    return {"eager PyTorch": partial(eager, network), "a plain onnxruntime session": plain_session}


ROWS = {}
for name in NETWORKS:
    ROWS[f"inference-{name}"] = Row(
        f"Inference with μ and κ, {name}",
        dict(FaceInferencer=partial(inferencer, "model.pth")),
        {"the plain backbone": partial(eager, name)},
        partial(_write_model, name),
    )
    ROWS[f"onnx-{name}"] = Row(
        f"FaceInferencer on an export with κ, {name}",
        dict(float=partial(inferencer, "model.onnx"), int8=partial(inferencer, "int8.onnx")),
        _peers(name),
        partial(_write_exports, name),
    )
ROWS["onnx-foreign"] = Row(
    "FaceInferencer on arcface_torch's ONNX file, mobilefacenet",
    dict(ours=partial(inferencer, "model.onnx")),
    _peers("mobilefacenet"),
    _write_foreign,
)
ROWS["start"] = Row(
    "A whole process, MobileFaceNet",
    {"verify on two crops": partial(python, "-m,mmhyperface,verify,model.pth,0.png,1.png")},
    {"import torch": partial(python, "-c,import torch")},
    _write_crops,
    on_gpu=False,
)
