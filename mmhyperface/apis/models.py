"""A model by its name, as in mmpretrain; and a model's scorer."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmhyperface.engine.configs import load_config
from mmhyperface.engine.loading import fit_weights
from mmhyperface.errors import InputError, located
from mmhyperface.inference.deciding import calibration_of, deciding_scorer
from mmhyperface.io.checkpoints import RECORD, find_record, read_tensors
from mmhyperface.io.shipped import model_configs
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import take_record
from mmhyperface.models.teacher import Models, load_model
from mmhyperface.parts import build_part
from mmhyperface.scoring.scorer import Scorer


def _config_of(name: str | Path) -> Config:
    if Path(name).suffix == ".py":
        return load_config(name)
    if str(name) not in (known := model_configs()):
        near = get_close_matches(str(name), known, 1, 0)[0]
        raise InputError(f"There is no model {name}. Did you mean {near}? See list_models().")
    return load_config(known[str(name)])


def get_model(
    model: str | Path, pretrained: str | Path | bool = False, device: Any = None, **settings: Any
) -> Recognizer:
    """Build the recogniser that a config trains, in eval mode. Of a distiller, that is the student.

    Args:
        model: A name from ``list_models``, or a config file.
        pretrained: A checkpoint to take the weights from. ``load_model`` needs no config for that.
        device: Where to put it.
        **settings: Merged into the recogniser's config, as in ``backbone=dict(depth=18)``.
    """
    if pretrained is True:
        raise InputError("No weights are published. Give a checkpoint's path as pretrained.")
    cfg = _config_of(model)
    if "model" not in cfg:
        raise InputError(f"{model} has no model. Name a config that trains one.")
    own = Config(dict(model=cfg.model.get("student", cfg.model)))
    own.merge_from_dict(dict(model=settings))
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope", "mmhyperface")):
        built = build_part(own.model, data_preprocessor=cfg.get("data_preprocessor"))
    if not isinstance(built, Recognizer):
        raise InputError(f"{model} builds a {type(built).__name__}. Use mmpretrain's get_model.")
    if pretrained:
        checkpoint = read_tensors(pretrained)
        ours = find_record(checkpoint, pretrained)
        checkpoint.setdefault("state_dict", dict(checkpoint))
        with located(pretrained):
            fit_weights(built, checkpoint, exact=False)
        built.load_state_dict(checkpoint["state_dict"], strict=False)
        if ours:
            take_record(built, checkpoint[RECORD])
    return built.to(device or "cpu").train(False)


def load_scorer(model: Models, flip: bool = False) -> Scorer:
    """Return the scorer that a model decides by, for embeddings that you keep yourself.

    Its ``matrix(mu_a, kappa_a, mu_b, kappa_b)`` takes NumPy arrays with raw κ, and gives
    ``(n, m)``. Its ``threshold`` is the calibrated one, or ``None``.

    Args:
        model: A checkpoint or an export.
        flip: Whether the faces were averaged with their mirror, which has its own threshold.

    Example:
        >>> scorer, faces = load_scorer("model.pth", flip=True), np.load("faces.npz")
        >>> scores = scorer.matrix(faces["mu"], faces["kappa_raw"], faces["mu"], faces["kappa_raw"])
    """
    network = load_model(model)
    return deciding_scorer(network, calibration_of(network), flip)
