"""The rows of ``scale.py`` that run a folder of LFW's size, and one ten times as large."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scale_scoring import Row, command
from timing import sized

IMAGES, PAIRS = 13_233, 6000


def write_set(folder: Path, times: int, images: int = IMAGES) -> float:
    import cv2

    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    rng, faces = np.random.default_rng(0), folder / "faces"
    for number in range(times * sized(images, 40)):
        (person := faces / str(number // 4)).mkdir(parents=True, exist_ok=True)
        image = cv2.resize(rng.integers(256, size=(14, 14, 3), dtype=np.uint8), (112, 112))
        cv2.imwrite(str(person / f"{number}.jpg"), image)
    backbone: Any = dict(type="PlainNet", channels=[24, 48, 48, 64, 40], strides=[2, 2, 1, 2, 1])
    kappa_head = dict(type="RvMFHead", channels=32)
    model = FaceRecognizer(backbone, kappa_head=kappa_head, preprocess=dict(crop=96, size=48))
    save_recognizer(folder / "model.pth", model)
    return command(
        "pairs", faces, "--count", times * sized(PAIRS, 20), "--out", folder / "pairs.txt"
    )


def growth(folder: Path) -> Iterator[Row]:
    for times in (1, 10):
        own, images = folder / str(times), times * sized(IMAGES, 40)
        faces, stored = own / "faces", own / "faces.npz"
        yield f"draw {times * sized(PAIRS, 20):,} pairs", write_set, (own, times)
        yield f"inspect {images:,}", command, ("inspect", faces, "--max-images", images)
        yield f"embed {images:,}", command, ("embed", own / "model.pth", faces, "--out", stored)
        yield f"score {images:,}", command, ("score", stored, "--pairs", own / "pairs.txt")
