"""insightface's detector, SCRFD (Guo, Deng, Lattas and Zafeiriou, 2022), from its ONNX files."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.onnx.graphs import parse, read_graph


class Scrfd:
    """A ``searching.Network`` with scores, boxes and five points, at three strides or five."""

    possible, likely, sure, side, look = 0.25, 0.55, 0.8, 1280, 128

    def __init__(self, path: Path) -> None:
        self._path, self._process, model = path, 0, parse(read_graph(path), path)
        if len(model.graph.output) in (6, 10):
            raise InputError(f"{path} finds no landmarks. Give an SCRFD with 'kps' in its name.")
        # Most files that declare one size run at any, and small images then cost little.
        sides = [n for own in model.graph.input[:1] for n in own.type.tensor_type.shape.dim[2:]]
        declared = [side.dim_value if side.dim_value > 0 else 640 for side in sides]
        for number, side in enumerate(sides):
            side.dim_param = f"side {number}"
        del model.graph.value_info[:]
        self._graph = model.SerializeToString()
        self._input = self._session.get_inputs()[0].name
        for self._fixed in (None, declared):
            with suppress(Exception):  # onnxruntime's errors share no base class.
                self(np.zeros((64, 96, 3), np.uint8))
                self.side = min(self._fixed or [self.side])
                return
        raise InputError(
            f"{path} is no detector that is known. Give YuNet's file, or an SCRFD such as "
            "det_10g.onnx."
        )

    @property
    def _session(self) -> Any:
        if self._process != os.getpid():  # A forked worker lacks the session's threads.
            from mmhyperface.onnx.networks import open_session  # It loads torch.

            self._parents = getattr(self, "_own", None)  # Closing it would wait for them.
            self._own = open_session(self._graph, self._path)
            self._process = os.getpid()
        return self._own

    def __call__(self, image: np.ndarray) -> np.ndarray:
        levels = len(self._session.get_outputs()) // 3
        height, width = self._fixed or [n + -n % (4 << levels) for n in image.shape[:2]]
        canvas = np.zeros((height, width, 3), np.uint8)
        canvas[: len(image), : image.shape[1]] = image
        pixels = cv2.dnn.blobFromImage(canvas, 1 / 128, mean=(127.5,) * 3)
        outputs, found = self._session.run(None, {self._input: pixels}), []
        # Exports list their outputs in different orders, but the shapes tell them apart.
        outputs.sort(key=lambda own: (own.shape[-1], -own.size))
        for level in range(levels):
            stride = 8 << level
            shape = height // stride, width // stride, 2 if levels == 3 else 1
            score, box, points = (
                own.reshape(*shape, columns)
                for own, columns in zip(outputs[level::levels], (1, 4, 10), strict=True)
            )
            cells = np.nonzero(score[..., 0] >= self.possible)
            offsets = np.hstack([box[cells] * [-1, -1, 1, 1], points[cells]])
            places = (np.tile(np.c_[cells[1], cells[0]], 7) + offsets) * stride
            found.append(np.hstack([places, score[cells]]))
        return np.concatenate(found)
