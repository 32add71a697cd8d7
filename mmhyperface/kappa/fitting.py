"""Fitting a κ head and its scorer, and measuring them on some people who are held out."""

from typing import Any

import numpy as np
import torch
from mmengine.dist import is_main_process

from mmhyperface.errors import InputError, warn
from mmhyperface.evaluation.stats.rejection import REJECTED_SHARE, error_of, surviving_pairs
from mmhyperface.inference.views import shown
from mmhyperface.kappa import heads
from mmhyperface.kappa.targets import Targets
from mmhyperface.kappa.views import Views
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.people.pairs import mixed_pairs
from mmhyperface.people.splitting import hold_out
from mmhyperface.scoring.fitting import fit_scoring
from mmhyperface.scoring.scorers import chosen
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
        warn(
            f"κ hardly varies ({variation:.1%} around {np.median(kappa):.0f}), so it says little "
            f"about a face. {remedy}"
        )
    return variation


def _embedded(model: Recognizer, views: Views) -> FaceEmbedding:
    """Return every image's shown views, with the κ that the head now gives them."""
    used = shown(views.count)
    kappa = heads.predict(model.kappa_head, views, np.arange(len(views)))[:, used]
    if not kappa.isfinite().all():
        raise InputError(f"κ did not come out finite. Are the weights of {model.source} sound?")
    mu = views.gather(lambda block: block.mu[:, used])
    return FaceEmbedding(mu, kappa, views.gather(lambda block: block.norm[:, used]))


def _gains(model: Recognizer, faces: FaceEmbedding, labels: np.ndarray) -> dict[str, Any]:
    """Give the EER by each score, and the cosine's without the least confident fifth of images."""
    rows, gains = faces.map(lambda own: own.flatten(0, 1).numpy()), {}
    scorers = {name: chosen(model.scorer, name) for name in ("cosine", "mls", "llr")}
    for kind, pairs in mixed_pairs(labels, faces.mu.shape[1]).items():
        scores = {name: scorer.pairs(pairs, rows) for name, scorer in scorers.items()}
        gains[kind] = {name: error_of(own, pairs.same) for name, own in scores.items()}
        for name, confidence in dict(kappa=rows.kappa, norm=rows.norm).items():
            kept = surviving_pairs(pairs, confidence, REJECTED_SHARE)
            gains[kind][f"rejected_by_{name}"] = error_of(scores["cosine"][kept], pairs.same[kept])
    return gains


def fit_head(
    model: Recognizer, views: Views, targets: Targets, epochs: int = EPOCHS, seed: int = 0
) -> dict[str, Any]:
    """Fit the model's κ head and its scorer. Every process calls this; the first gets figures."""
    out = hold_out(targets.labels, _HELD_OUT_SHARE, _MOST_HELD_OUT, seed=seed)
    head, fitted, held = model.kappa_head, targets.select(~out), targets.select(out)
    if not (pooled := isinstance(head, heads.PooledRvMFHead)):
        heads.fit_by_gradient(head, views, fitted, epochs, seed)
    if not is_main_process():
        return {}
    if pooled:
        heads.level_off(head, targets)
        heads.fit_pooled(head, regression := heads.Regression(views), fitted)
    labels, eer = np.arange(len(views)) + 1 + targets.labels.max(), {}
    labels[targets.rows], faces = targets.labels, _embedded(model, views)
    kappa = faces.kappa[held.rows].numpy()
    variation = check_spread(kappa, "Give more images, of more varied quality.")
    if held.centers != "views":
        rest = np.setdiff1d(np.arange(len(views)), held.rows)
        model.take_fit(fit_scoring(faces.select(rest), labels[rest]))
        eer = _gains(model, faces.select(held.rows), held.labels)
    if pooled:  # The held-out people have been scored, so the final fit may use them too.
        heads.fit_pooled(head, regression, held)
        faces = _embedded(model, views)
    model.take_fit(fit_scoring(faces, labels))
    found = dict(median_kappa=float(np.median(kappa[:, 0])), log_kappa_spread=variation, eer=eer)
    found["tempering"] = model.scorer.tempering._asdict()
    people, held_out = (len(np.unique(part.labels)) for part in (fitted, held))
    counts = dict(images=len(fitted.rows), people=people, held_out_people=held_out)
    return dict(centers=targets.centers, **counts, held_out_images=len(held.rows), **found)
