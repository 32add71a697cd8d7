"""The rows of ``speed.py`` that embed decoded crops, without the mirror."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from speed_training import NETWORKS, plain_network
from timing import Row, Stage

BATCH = dict(cpu=12, cuda=192)


def _crops(device: str) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(BATCH[device], 112, 112, 3), dtype=np.uint8)


def _normalised(crops: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(crops.transpose(0, 3, 1, 2)) / np.float32(127.5) - 1


def _write_model(network: str, folder: Path) -> None:
    from mmhyperface.apis import export_onnx
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    head = dict(type="RvMFHead", channels=48, use_norm=True)  # As fit-kappa adds it.
    save_recognizer(folder / "model.pth", FaceRecognizer(**NETWORKS[network], kappa_head=head))
    export_onnx(folder / "model.pth", folder / "model.onnx")


def inferencer(stage: Stage) -> None:
    from mmhyperface.apis import FaceInferencer

    embed, crops = (
        FaceInferencer(stage.folder / "model.pth", stage.device, False),
        _crops(stage.device),
    )
    stage.repeat(lambda: embed(crops, len(crops), progress=False))


def exported(stage: Stage) -> None:
    from mmhyperface.onnx.networks import open_session

    path, crops = stage.folder / "model.onnx", _crops(stage.device)
    session = open_session(path.read_bytes(), path)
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


ROWS = {
    f"inference-{network}": Row(
        f"Inference with μ and κ, {network}",
        dict(FaceInferencer=inferencer, onnxruntime=exported),
        {"the plain backbone": partial(eager, network)},
        partial(_write_model, network),
    )
    for network in NETWORKS
}
ROWS["start"] = Row(
    "A whole process, MobileFaceNet",
    {"verify on two crops": partial(python, "-m,mmhyperface,verify,model.pth,0.png,1.png")},
    {"import torch": partial(python, "-c,import torch")},
    _write_crops,
    on_gpu=False,
)
