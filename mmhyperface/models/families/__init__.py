"""Other projects' weights. Each module here has a ``FAMILY``, which recognises and maps its own."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import read_tensors
from mmhyperface.io.hub import local_file
from mmhyperface.io.images import CROP_SIZE
from mmhyperface.modules import import_modules


@dataclass
class Weights:
    """A file of weights, and what the user has said about it.

    Attributes:
        source: A path, or ``hf://owner/repo/file``.
        preprocess: Replaces what the family reads or assumes.
        classifier: Whether to look for class centres.
        num_classes: How many there should be.
        config: The model's whole config, where the file may lack it.
        notes: What the user should be told of the conversion.
        record: The ``space_id`` and the ``tempering``, if the family finds them in the file.
    """

    source: str | Path
    preprocess: dict[str, Any] = field(default_factory=dict)
    classifier: bool = False
    num_classes: int | None = None
    config: Mapping[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    record: Any = None

    @cached_property
    def path(self) -> Path:
        return local_file(self.source)

    @cached_property
    def content(self) -> Any:
        """What a torch file holds; ``None`` for an ``.onnx``."""
        if self.path.suffix in (".params", ".pdparams", ".pb", ".h5", ".tflite", ".engine"):
            raise InputError(
                f"{self.path} is not a PyTorch file. Export the model to ONNX and give that."
            )
        return None if self.path.suffix.lower() == ".onnx" else read_tensors(self.path)

    @cached_property
    def entries(self) -> dict[str, Any]:
        """The state dict, bare or inside a training checkpoint, without wrappers' prefixes."""
        state = self.content
        for key in ("state_dict_backbone", "state_dict"):
            state = state.get(key, state) if isinstance(state, dict) else state
        if not isinstance(state, dict):
            return {}
        return {re.sub(r"^(module\.|_orig_mod\.)+", "", str(k)): v for k, v in state.items()}

    @cached_property
    def state(self) -> dict[str, Any]:
        """``entries`` if they are all tensors, and otherwise an empty dictionary."""
        return self.entries if all(isinstance(v, Tensor) for v in self.entries.values()) else {}

    def framing(self, sides: tuple[int, ...] | None) -> dict[str, Any]:
        """A narrow network takes the crop's middle columns; any other takes all of it, resized."""
        if sides is None and not {"crop", "size"} & set(self.preprocess):
            raise InputError(
                f"The input size of {self.path} cannot be read from it. Pass --size H W."
            )
        narrow = sides and sides[0] == CROP_SIZE > sides[1]
        return {**(dict(crop=sides, size=sides) if narrow else dict(size=sides)), **self.preprocess}


class Family(NamedTuple):
    """One project's way to save a recogniser.

    Attributes:
        title: For messages.
        recognizes: Says whether some weights are its own.
        translate: Returns a recogniser's arguments, and the weights under that recogniser's keys.
        needs_convert: The file does not tell its preprocessing, so only ``convert`` takes it.
    """

    title: str
    recognizes: Callable[[Weights], bool]
    translate: Callable[[Weights], tuple[dict[str, Any], dict[str, Any]]]
    needs_convert: bool = False


def all_families() -> list[Family]:
    """List the families, first those whose files need no assumptions."""
    found = (module.FAMILY for module in import_modules(__name__).values())
    return sorted(found, key=lambda family: family.needs_convert)
