"""A finished model as a student, or to fine-tune."""

from bisect import bisect_left
from itertools import accumulate
from pathlib import Path

from mmhyperface.errors import InputError
from mmhyperface.models.backbones.onnx import OnnxBackbone
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.face_recognizer import FaceRecognizer
from mmhyperface.models.recognizer import Part, Recognizer
from mmhyperface.models.storage import load_recognizer
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import Choice


@MODELS.register_module("FinishedRecognizer")
def finished_recognizer(
    model_path: str | Path,
    kappa_head: Part | None = None,
    frozen_share: float = 0.0,
    joint: bool = True,
    scorer: Choice | None = None,
) -> Recognizer:
    """A distiller's ``student`` that starts as a model's file has it, whatever its space and size.

    ``RecognizerHook`` rotates it into the teacher's space. It keeps its BatchNorm statistics, and
    runs without dropout.

    Args:
        model_path: A checkpoint or published weights.
        kappa_head: A new one, in place of any that it has.
        frozen_share: The share of its weights, from the input on, that stay as they are. The first
            layers have few weights and take much of the time.
        joint: Train μ too. A distiller sets it.
        scorer: As for ``FaceRecognizer``; by default, the file's.
    """
    model = load_recognizer(model_path)
    if isinstance(model, FaceEnsemble) or any(isinstance(m, OnnxBackbone) for m in model.modules()):
        raise InputError(
            f"{model_path} is an ONNX model or an ensemble, which cannot be trained. Give the "
            "student's PyTorch weights, or name an architecture."
        )
    model.joint, model.steady, model.calibration = joint, True, None
    model.requires_grad_(True)
    weights = list(model.split(dict(model.named_parameters()))["mu"].values())
    sizes = list(accumulate(weight.numel() for weight in weights))
    for weight in weights[: bisect_left(sizes, frozen_share * sizes[-1])]:
        weight.requires_grad_(False)
    model.set_kappa_head(kappa_head)
    model.set_scorer(scorer)
    return model


@MODELS.register_module("TunedRecognizer")
def tuned_recognizer(model_path: str | Path, head: Part, frozen_share: float = 0.0) -> Recognizer:
    """A ``FinishedRecognizer`` with a new classifier, and without the κ that training outdates.

    Args:
        model_path: A checkpoint or published weights.
        head: A ``MarginHead`` or a ``PartialFCHead``.
        frozen_share: As for ``FinishedRecognizer``.
    """
    model = finished_recognizer(model_path, frozen_share=frozen_share, scorer="cosine")
    if not isinstance(model, FaceRecognizer):
        raise InputError(f"{model_path} is mmpretrain's. Give it to its own config as load_from.")
    model.parts.update(head=dict(head), scorer=None)
    model.head = build_part(head, in_channels=model.dim)
    return model
