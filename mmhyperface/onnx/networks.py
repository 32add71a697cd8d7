"""Running an ONNX recogniser, whatever layout, type and batch it was exported with."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.onnx.graphs import external_weights, inputs_of, library, parse


def _threads() -> int:
    """Use torch's count, except under a launcher with GPUs: it sets 1, and leaves cores idle."""
    if not (torch.cuda.is_available() and "LOCAL_RANK" in os.environ):
        return torch.get_num_threads()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.getenv("LOCAL_WORLD_SIZE", "1")))


def open_session(graph: bytes, source: str | Path, gpu: bool = True) -> Any:
    """Load a graph: on this process's GPU, if ``gpu`` allows it and there is one."""
    runtime, gpu = library("onnxruntime"), gpu and torch.cuda.is_available()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = _threads()
    # Waiting threads would spin on the cores that torch needs between two runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # Do not log errors, which are raised anyway.
    available = runtime.get_available_providers()
    providers: list[Any] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in available and gpu:
        providers.insert(0, ("CUDAExecutionProvider", dict(device_id=torch.cuda.current_device())))
    try:
        session = runtime.InferenceSession(graph, options, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InputError(f"onnxruntime cannot load {source}: {_reason(error)}") from None
    if gpu and "CUDAExecutionProvider" not in session.get_providers():
        warn(
            f"ONNX models run on {_threads()} CPU threads, although there is a GPU. Run 'pip "
            "uninstall onnxruntime && pip install onnxruntime-gpu', choosing a build for CUDA "
            f"{torch.version.cuda}, as torch's is."
        )
    return session


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())


def _is_embedding(shape: Sequence[int], batch: int) -> bool:
    vectors = len(shape) == 2 or tuple(shape[2:]) == (1, 1)
    return vectors and shape[0] == batch and shape[1] > 1


class Network:
    """A recogniser's graph. It is run once on noise, because declared shapes are often wrong.

    Args:
        graph: The file's bytes.
        source: For messages.
        size: The ``(height, width)`` to try; by default the declared one, or else a crop's.
        taps: Tensors inside it that can be asked for too.

    Attributes:
        model: The graph as it is run, with no shape declared but the image's.
        batch: The only number of images that it takes at once, or ``None`` for any.
        output: The first of its outputs that has a vector for each image.
        dim: The size of that vector.
    """

    def __init__(
        self,
        graph: bytes,
        source: str | Path,
        size: Sequence[int] | None = None,
        taps: Sequence[str] = (),
    ) -> None:
        self.source, self.model = source, parse(graph, source)
        inner = self.model.graph
        if next(external_weights(inner), None):
            raise InputError(f"{source} does not hold its weights. Convert its .onnx file again.")
        declared = self._read_input(inputs_of(inner), size)
        self.outputs = [output.name for output in inner.output]
        inputs_of(inner)[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        del inner.value_info[:]
        for output in inner.output:
            output.type.tensor_type.ClearField("shape")
        for name in dict.fromkeys(name for name in taps if name not in self.outputs):
            inner.output.add(name=name)
        self._session = open_session(self.model.SerializeToString(), source)
        self.batch: int | None = None
        try:
            self._try(declared + 1)
        except InputError:
            self._try(declared)
            self.batch = declared

    def _read_input(self, entries: list[Any], size: Sequence[int] | None) -> int:
        """Note the image's name, type, layout and size, and return the batch that is declared."""
        shapes = [[d.dim_value for d in e.type.tensor_type.shape.dim] for e in entries]
        shape = [max(side, 0) for side in shapes[0]] if len(shapes) == 1 else []
        self.channels_last = len(shape) == 4 and shape[3] == 3 != shape[1]
        if len(shape) != 4 or not (self.channels_last or shape[1] in (0, 3)):
            raise InputError(
                f"{self.source} takes {[[side or 'any' for side in own] for own in shapes]}, so "
                "it is no recogniser. Give a model of one image, [N, 3, H, W] or [N, H, W, 3]."
            )
        self.input, kind = entries[0].name, entries[0].type.tensor_type.elem_type
        self.dtype = library("onnx.helper").tensor_dtype_to_np_dtype(kind)
        sides = shape[1:3] if self.channels_last else shape[2:]
        self.size = tuple(size or (side or CROP_SIZE for side in sides))
        return shape[0] or 1

    def _try(self, batch: int) -> None:
        noise = np.random.default_rng(0).uniform(0, 2, (batch, 3, *self.size))
        found = dict(zip(self.outputs, self.run(noise, self.outputs), strict=True))
        shapes = {name: np.shape(values) for name, values in found.items()}
        if not (fitting := [name for name in shapes if _is_embedding(shapes[name], batch)]):
            raise InputError(
                f"{self.source} gives {list(shapes.values())} for a batch of {batch}, so it is no "
                "recogniser. Give a model with an output of [N, D]."
            )
        self.output, self.dim = fitting[0], shapes[fitting[0]][1]
        if not np.isfinite(found[self.output]).all():
            raise InputError(f"{self.source} gives NaN or infinity. Export it again, in float32.")

    def run(self, x: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        """Return some tensors for one batch, as the graph makes them."""
        x = x.transpose(0, 2, 3, 1) if self.channels_last else x
        x = x.round() if self.dtype.kind in "iu" else x
        try:
            return self._session.run(names, {self.input: np.ascontiguousarray(x, self.dtype)})
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(f"onnxruntime cannot run {self.source}: {_reason(error)}") from None

    def __call__(self, x: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        """Return some tensors for images of ``(n, 3, height, width)``."""
        if (batch := self.batch) is None:
            return self.run(x, names)
        filled = x[np.arange(len(x) + -len(x) % batch) % len(x)]
        parts = [self.run(part, names) for part in np.split(filled, len(filled) // batch)]
        return [np.concatenate(column)[: len(x)] for column in zip(*parts, strict=True)]
