"""Fitting and tempering a κ head, with some people held out."""

import warnings
from typing import Any

import numpy as np
import torch
from mmengine.dist import is_main_process

from mmhyperface.errors import InputError, InputWarning
from mmhyperface.inference.views import shown
from mmhyperface.kappa import heads
from mmhyperface.kappa.gains import confidence_gains
from mmhyperface.kappa.targets import Targets
from mmhyperface.kappa.views import Views
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.people.pairs import mixed_pairs
from mmhyperface.people.splitting import hold_out
from mmhyperface.scoring.tempering import fit_tempering, presumed_tempering
from mmhyperface.structures.embedding import FaceEmbedding

EPOCHS = 3
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 3000
_LOWEST_SPREAD = 0.05


def add_head(model: Recognizer, settings: dict[str, Any], seed: int = 0) -> None:
    """Give a finished model a new κ head, whose first weights follow from the seed."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model.set_kappa_head(settings)
    model.kappa_head.to(model.device).eval()


def check_spread(kappa: np.ndarray, remedy: str) -> float:
    """Return the spread of log κ over clean and damaged faces, and warn if there is hardly any."""
    if (variation := float(np.log(kappa).std())) < _LOWEST_SPREAD:
        warnings.warn(
            f"κ hardly varies ({variation:.1%} around {np.median(kappa):.0f}), so it says little "
            f"about a face. {remedy}",
            InputWarning,
            stacklevel=1,
        )
    return variation


def temper_and_measure(model: Recognizer, views: Views, held: Targets) -> dict[str, Any]:
    """Set the model's tempering by people that its κ has not seen, and say what κ gains on them."""
    used = shown(views.count)
    kappa = heads.predict(model.kappa_head, views, held.rows)[:, used].numpy()
    if not np.isfinite(kappa).all():
        raise InputError(f"κ did not come out finite. Are the weights of {model.source} sound?")
    variation = check_spread(kappa, "Give more images, of more varied quality.")
    median, eer = float(np.median(kappa[:, 0])), {}
    if held.centers == "views":
        tempering = presumed_tempering(median)
    else:
        mu = views.gather(lambda block: block.mu[:, used], held.rows).numpy()
        norm = views.gather(lambda block: block.norm[:, used], held.rows).numpy()
        tempering = fit_tempering(mu, kappa, held.labels, cautious=True)
        faces = FaceEmbedding(mu.reshape(kappa.size, -1), kappa.ravel(), norm.ravel())
        for name, pairs in mixed_pairs(held.labels, len(used)).items():
            eer[name] = confidence_gains(pairs, faces, tempering)
    model.set_tempering(tempering)
    found = dict(median_kappa=median, log_kappa_spread=variation)
    return dict(found, tempering=tempering._asdict(), eer=eer)


def fit_head(
    model: Recognizer, views: Views, targets: Targets, epochs: int = EPOCHS, seed: int = 0
) -> dict[str, Any]:
    """Fit and temper the model's κ head. Every process calls this, and the first gets figures."""
    out = hold_out(targets.labels, _HELD_OUT_SHARE, _MOST_HELD_OUT, seed=seed)
    head, fitted, held = model.kappa_head, targets.select(~out), targets.select(out)
    if not (pooled := isinstance(head, heads.PooledRvMFHead)):
        heads.fit_by_gradient(head, views, fitted, epochs, seed)
    if not is_main_process():
        return {}
    if pooled:
        heads.level_off(head, targets)
        heads.fit_pooled(head, regression := heads.Regression(views), fitted)
    found = temper_and_measure(model, views, held)
    if pooled:  # It costs nothing to learn from those people too, once they have served.
        heads.fit_pooled(head, regression, held)
    people, held_out = (len(np.unique(part.labels)) for part in (fitted, held))
    counts = dict(images=len(fitted.rows), people=people, held_out_people=held_out)
    return dict(centers=targets.centers, **counts, held_out_images=len(held.rows), **found)
