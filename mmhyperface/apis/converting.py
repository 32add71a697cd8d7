"""Other projects' weights as checkpoints."""

from pathlib import Path
from typing import Any

from mmhyperface.io.files import check_target
from mmhyperface.models.conversion import convert_weights
from mmhyperface.models.families import arcface_torch
from mmhyperface.models.storage import attach_classifier, describe, save_recognizer


def convert(
    weights: str | Path,
    out: str | Path,
    classifier: bool = True,
    num_classes: int | None = None,
    preprocess: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Write arcface_torch's weights, and any classifier beside them, as a checkpoint."""
    path = arcface_torch.find_backbone(Path(weights).expanduser())
    check_target(out, path)
    model, centers = convert_weights(path, **(preprocess or {})), None
    if classifier and path.suffix.lower() != ".onnx":
        centers = arcface_torch.read_classifier(path.parent, model.dim, num_classes)
    if centers is not None:
        attach_classifier(model, centers)
    save_recognizer(out, model)
    record = describe(model)
    people = 0 if centers is None else len(centers)
    return dict(
        out=str(out),
        model=record["model"],
        dim=model.dim,
        classes=people,
        space_id=record["space_id"],
    )
