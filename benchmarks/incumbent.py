"""Plain versions of what insightface does, on one process: the baselines of ``speed.py``."""

import struct
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_curve
from torch import Tensor, nn
from torch.nn import functional


class DenseClassifier(nn.Module):
    """Partial FC with CosFace as one parameter, which gets a whole gradient and a whole update."""

    def __init__(self, classes: int, dim: int, rate: float, margin: float = 0.4) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, dim).normal_(std=0.01))
        self.count, self.margin = int(rate * classes), margin

    def forward(self, raw: Tensor, labels: Tensor) -> Tensor:
        rows: Tensor = self.weight
        if self.count < len(rows):
            lots = torch.rand(len(rows), device=rows.device).index_fill_(0, labels, 2.0)
            drawn = lots.topk(self.count).indices.sort().values
            rows, labels = rows[drawn], torch.searchsorted(drawn, labels)
        cosine = (functional.normalize(raw) @ functional.normalize(rows).T).clamp(-1, 1)
        cosine[torch.arange(len(labels)), labels] -= self.margin
        return functional.cross_entropy(64 * cosine, labels)


class Records(torch.utils.data.Dataset):
    """The first ``count`` images of a headed pack, with no checks."""

    def __init__(self, path: Path, count: int, transform: Any = None) -> None:
        self.path, self.transform, self._file = path, transform, None
        self.offsets = np.loadtxt(path.with_suffix(".idx"), np.int64)[:count, 1].tolist()

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        file = self._file = self._file or self.path.open("rb")  # type: ignore[assignment]
        file.seek(self.offsets[index])
        record = file.read(struct.unpack("<4xI", file.read(8))[0])
        image = cv2.imdecode(np.frombuffer(record, np.uint8, offset=24), cv2.IMREAD_COLOR)
        if self.transform:
            image = self.transform(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))  # type: ignore[arg-type]
        return image, int(struct.unpack_from("<4xf", record)[0])


def template_scores(
    mu: np.ndarray, template: np.ndarray, medium: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Pool one template and one medium at a time, then fetch the vectors of each pair."""
    pooled = np.zeros((template.max() + 1, mu.shape[1]))
    for number in np.unique(template):
        images = np.flatnonzero(template == number)
        vectors, media = mu[images], medium[images]
        pooled[number] = sum(vectors[media == own].mean(axis=0) for own in np.unique(media))
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    runs = (slice(start, start + 100_000) for start in range(0, len(first), 100_000))
    return np.concatenate([(pooled[first[run]] * pooled[second[run]]).sum(axis=1) for run in runs])


def nearest_tars(scores: np.ndarray, same: np.ndarray, fars: Any) -> list[float]:
    far, tar, _ = roc_curve(same, scores)
    return [tar[::-1][np.abs(far[::-1] - target).argmin()] for target in fars]
