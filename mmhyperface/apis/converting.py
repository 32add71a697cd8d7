"""Other projects' weights as checkpoints."""

from pathlib import Path
from typing import Any

from mmhyperface.engine.configs import load_config
from mmhyperface.errors import InputError
from mmhyperface.io.files import check_target
from mmhyperface.models.families import Weights, arcface_torch
from mmhyperface.models.storage import convert_weights, describe, find_family, save_recognizer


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
        weights: A file of any family that is known, which may be ``hf://owner/repo/file``; or
            arcface_torch's output folder.
        out: The checkpoint to write.
        classifier: Keep the class centres, if there are any.
        num_classes: Stop unless the classifier has this many people.
        preprocess: Replaces any of ``crop``, ``size``, ``channel_order``, ``mean`` and ``std``.
        config: For mmpretrain's published weights, which carry none. This file is run.

    Returns:
        The ``family`` that was found, the ``model``'s settings, its ``classes`` and any ``notes``.
    """
    path = arcface_torch.find_backbone(weights)
    check_target(out, "a checkpoint", path)
    base = load_config(config).to_dict() if config else None
    model = convert_weights(given := Weights(path, preprocess or {}, classifier, num_classes, base))
    if model.num_classes and num_classes not in (None, model.num_classes):
        raise InputError(
            f"{path} has centres for {model.num_classes} people, not {num_classes}. Give the files "
            "of one run, or pass --no-classifier."
        )
    save_recognizer(out, model)
    record = describe(model)
    found = dict(model=record["model"], dim=model.dim, classes=model.num_classes)
    found.update(family=find_family(given).title, notes=given.notes)
    return dict(found, out=str(out), space_id=record["space_id"])
