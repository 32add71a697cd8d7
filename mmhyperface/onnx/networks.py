"""Running an ONNX recogniser, whatever layout, type and batch it was exported with."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmhyperface.errors import InputError, warn
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.onnx.graphs import external_weights, inputs_of, library, parse
from mmhyperface.onnx.rewriting import for_cpu

CPU = torch.device("cpu")


def _threads() -> int:
    """Use torch's count, except under a launcher with GPUs: it sets 1, and leaves cores idle."""
    if not (torch.cuda.is_available() and "LOCAL_RANK" in os.environ):
        return torch.get_num_threads()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.getenv("LOCAL_WORLD_SIZE", "1")))


def open_session(
    graph: bytes, source: str | Path, device: torch.device = CPU, threads: int | None = None
) -> Any:
    """Load a graph: on the device if that is a GPU which onnxruntime has, or else on the CPU."""
    runtime, cuda = library("onnxruntime"), "CUDAExecutionProvider"
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or _threads()
    # Waiting threads would spin on the cores that torch and other programs need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # Do not log errors, which are raised anyway.
    providers: list[Any] = ["CPUExecutionProvider"]
    try:
        if device.type == "cuda" and cuda in runtime.get_available_providers():
            providers.insert(0, (cuda, dict(device_id=device.index or 0)))
        else:
            graph = for_cpu(parse(graph, source)).SerializeToString()
        session = runtime.InferenceSession(graph, options, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InputError(f"onnxruntime cannot load {source}: {_reason(error)}") from None
    if device.type == "cuda" and cuda not in session.get_providers():
        # The two builds share a folder, so uninstalling one alone leaves the other broken.
        swap = "pip uninstall --yes onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
        cause = "could not start CUDA" if providers[1:] else f"is the CPU's build. Run '{swap}'"
        warn(
            f"ONNX models run on the CPU and not on {device}, as onnxruntime {cause}. It must be "
            f"built for CUDA {torch.version.cuda}, as torch is."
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
        device: Where to run it.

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
        device: torch.device = CPU,
    ) -> None:
        self.source, self.device, self.model = source, device, parse(graph, source)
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
        self._sessions = {1: open_session(self.model.SerializeToString(), source, device, 1)}
        self._on_cpu = self._sessions[1].get_providers() == ["CPUExecutionProvider"]
        # A few images' maps stay in the processor's cache, but every run reads all the weights.
        self._at_once = max(3, sum(math.prod(t.dims) for t in inner.initializer) >> 20)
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

    def run(self, x: np.ndarray, names: Sequence[str], threads: int = 1) -> list[np.ndarray]:
        """Return some tensors for one batch, as the graph makes them."""
        if threads not in self._sessions:
            graph = self.model.SerializeToString()
            self._sessions[threads] = open_session(graph, self.source, threads=threads)
        x = x.transpose(0, 2, 3, 1) if self.channels_last else x
        x = x.round() if self.dtype.kind in "iu" else x
        try:
            return self._sessions[threads].run(
                names, {self.input: np.ascontiguousarray(x, self.dtype)}
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(f"onnxruntime cannot run {self.source}: {_reason(error)}") from None

    def __call__(self, x: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        """Return some tensors for images of ``(n, 3, height, width)``.

        On a CPU each thread takes images of its own, so that none waits for another after every
        layer. They share the work on an image only if there are too few to go round.
        """
        count, threads = len(x), _threads() if self._on_cpu else 1
        if self.batch:
            filled = x[np.arange(count + -count % self.batch) % count]
            parts = np.split(filled, len(filled) // self.batch)
        elif self._on_cpu and count >= threads:
            parts = np.array_split(x, threads * math.ceil(count / (threads * self._at_once)))
        else:
            parts = [x]
        if len(parts) >= threads > 1:
            with ThreadPoolExecutor(threads) as pool:
                found = list(pool.map(lambda part: self.run(part, names), parts))
        else:
            found = [self.run(part, names, threads) for part in parts]
        return [np.concatenate(column)[:count] for column in zip(*found, strict=True)]
