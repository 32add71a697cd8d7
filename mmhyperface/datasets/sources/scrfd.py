"""insightface's detector, SCRFD (Guo, Deng, Lattas and Zafeiriou, 2022), from its ONNX files."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.onnx.graphs import read_graph

_LOWEST_SCORE, _MOST_OVERLAP, _USUAL_SIDE = 0.5, 0.4, 640


class Scrfd:
    """A file that gives scores, boxes and five points, at three strides or at five."""

    def __init__(self, path: Path) -> None:

        self._path, self._process = path, 0
        entry, outputs = self._session.get_inputs()[0], len(self._session.get_outputs())
        if outputs in (6, 10):
            raise InputError(f"{path} finds no landmarks. Give an SCRFD with 'kps' in its name.")
        if outputs not in (9, 15) or len(entry.shape) != 4:
            raise InputError(
                f"{path} is no detector that is known. Give YuNet's file, or an SCRFD such as "
                "det_10g.onnx."
            )
        self._input = entry.name
        self._size = [n if isinstance(n, int) and n > 0 else _USUAL_SIDE for n in entry.shape[2:]]

    @property
    def _session(self) -> Any:
        if self._process != os.getpid():  # A forked worker lacks the session's threads.
            from mmhyperface.onnx.networks import open_session  # It loads torch.

            self._parents = getattr(self, "_own", None)  # Closing it would wait for them.
            self._own = open_session(read_graph(self._path), self._path, gpu=False)
            self._process = os.getpid()
        return self._own

    def _candidates(self, canvas: np.ndarray) -> np.ndarray:
        pixels = (canvas.transpose(2, 0, 1)[None].astype(np.float32) - 127.5) / 128
        outputs, found = self._session.run(None, {self._input: pixels}), []
        levels = len(outputs) // 3
        for level in range(levels):
            score, box, points = (own.reshape(-1, own.shape[-1]) for own in outputs[level::levels])
            stride, anchors = 8 << level, 2 if levels == 3 else 1
            rows = np.flatnonzero(score >= _LOWEST_SCORE)
            cell = np.stack(np.divmod(rows // anchors, canvas.shape[1] // stride)[::-1], axis=1)
            offsets = np.hstack([box[rows] * [-1, -1, 1, 1], points[rows]])
            found.append(np.hstack([(np.tile(cell, 7) + offsets) * stride, score[rows]]))
        return np.concatenate(found)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return a row for each face in an RGB photo: two corners, five points and the score."""
        shape = np.array(image.shape[:2])
        for share in (1, 0.4):  # It misses a face that fills its input.
            scale = share * (self._size / shape).min()
            height, width = (shape * scale + 1e-6).astype(int).clip(min=1).tolist()
            canvas = np.zeros((*self._size, 3), np.uint8)
            canvas[:height, :width] = cv2.resize(image, (width, height))
            if len(found := self._candidates(canvas)):
                boxes = np.hstack([found[:, :2], found[:, 2:4] - found[:, :2] + 1])
                kept = cv2.dnn.NMSBoxes(boxes.tolist(), found[:, 14].tolist(), 0, _MOST_OVERLAP)
                found[:, :14] *= np.tile([shape[1] / width, shape[0] / height], 7)
                return found[np.ravel(kept)]
        return np.zeros((0, 15))
