"""What names a model, so that stored vectors are only ever mixed with their own kind."""

from typing import Any, TypedDict


class Identity(TypedDict):
    """Models with one ``space_id`` can be mixed; with the same ``weights`` too, they are equal."""

    space_id: str
    weights: str
    dim: int


class Record(TypedDict):
    """What a checkpoint rebuilds its model from. A calibrated one also has its ``calibration``.

    An empty ``space_id`` stands for a space of the model's own, which is named after its weights.
    """

    format_version: int
    written_by: str
    model: dict[str, Any]
    space_id: str
    tempering: dict[str, float]
    ratio: dict[str, Any] | None
