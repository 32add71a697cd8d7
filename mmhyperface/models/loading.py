"""A model from its file alone."""

from pathlib import Path

from mmhyperface.errors import InputError
from mmhyperface.io.checkpoints import find_record, not_ours
from mmhyperface.models.families import Family, Weights, all_families
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import build_recognizer, rebuild, take_record


def find_family(weights: Weights) -> Family:
    if find_record(weights.content, weights.path):
        raise InputError(f"{weights.path} is an mmhyperface checkpoint already. Use it as it is.")
    for family in (families := all_families()):
        if family.recognizes(weights):
            return family
    vit = any("patch_embed" in key for key in weights.state)
    kind = "a vision transformer" if vit else f"a network with the keys {list(weights.state)[:3]}"
    raise InputError(
        f"{weights.path} holds {kind if weights.state else 'no backbone'}, of no family that is "
        f"known: {', '.join(family.title for family in families)}. Export it to ONNX and give "
        "that, or, if it is mmpretrain's, pass its --config."
    )


def convert_weights(weights: Weights) -> Recognizer:
    """Load the weights of any family that is known."""
    family = find_family(weights)
    try:
        parts, state = family.translate(weights)
    except KeyError as error:
        raise InputError(
            f"{weights.path} looks like {family.title}'s, but has no {error}. If its network was "
            "changed, export it to ONNX and give that."
        ) from None
    model = rebuild(parts, state, weights.path, weights.classifier)
    if weights.record:
        take_record(model, weights.record)
    return model


def load_recognizer(path: str | Path, classifier: bool = False) -> Recognizer:
    """Load a checkpoint, an ``.onnx`` or published weights, on the CPU and in eval mode.

    Args:
        path: The file, or ``hf://owner/repo/file``. No config is needed.
        classifier: Also load the classifier, if there is one. Inference does not use it.
    """
    weights = Weights(path, classifier=classifier)
    if find_record(weights.content, path):
        return build_recognizer(weights.content, path, classifier)
    if not any(own.describes_itself and own.recognizes(weights) for own in all_families()):
        raise not_ours(path)
    return convert_weights(weights)
