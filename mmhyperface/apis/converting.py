"""Other projects' weights as checkpoints."""

from pathlib import Path
from typing import Any

from mmhyperface.engine.configs import load_config
from mmhyperface.io.files import check_target
from mmhyperface.models.families import Weights, arcface_torch
from mmhyperface.models.loading import convert_weights
from mmhyperface.models.storage import describe, save_recognizer


def convert(
    weights: str | Path,
    out: str | Path,
    classifier: bool = True,
    num_classes: int | None = None,
    preprocess: dict[str, Any] | None = None,
    config: str | Path | None = None,
) -> dict[str, Any]:
    """Write another project's weights as a checkpoint.

    Args:
        weights: arcface_torch's file or output folder, an mmpretrain checkpoint, or an ``.onnx``.
        out: The checkpoint to write.
        classifier: Keep the class centres, if there are any.
        num_classes: Stop unless arcface_torch's shards add up to this.
        preprocess: Replaces any of ``crop``, ``size``, ``channel_order``, ``mean`` and ``std``.
        config: For mmpretrain's published weights, which carry none. This file is run.
    """
    path = arcface_torch.find_backbone(Path(weights).expanduser())
    check_target(out, path)
    base = load_config(config).to_dict() if config else None
    model = convert_weights(Weights(path, preprocess or {}, classifier, num_classes, base))
    save_recognizer(out, model)
    record = describe(model)
    found = dict(model=record["model"], dim=model.dim, classes=model.num_classes)
    return dict(found, out=str(out), space_id=record["space_id"])
