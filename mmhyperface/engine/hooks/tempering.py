"""Fitting the scorer of a model that is being trained."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhyperface.datasets.access import probe
from mmhyperface.distillation.teaching import probed
from mmhyperface.inference.views import CLEAN, views_of
from mmhyperface.models.base import evaluating, recognizer_of, unwrap
from mmhyperface.people.splitting import found_people, sample_runs
from mmhyperface.registry import HOOKS
from mmhyperface.scoring.fitting import adapted, fit_scoring
from mmhyperface.structures.embedding import FaceEmbedding

_IMAGES_ON_THE_WAY, _IMAGES_AT_THE_END = 256, 3000
_IMAGES_ADAPTED_ON = 10_000


def _people(runner: Runner, rows: np.ndarray, faces: FaceEmbedding) -> np.ndarray:
    """Number some faces' people: as a teacher found them, or else by the faces themselves."""
    centers, labels = getattr(unwrap(runner.model), "centers", None), np.full(len(rows), -1)
    if centers is not None and centers.own is not None:
        labels = centers.row.cpu().numpy()[rows]
    else:
        found = found_people(faces.mu, faces.kappa)
        labels[found.rows] = found.labels
    return np.where(labels < 0, labels.max() + 1 + np.arange(len(rows)), labels)


@HOOKS.register_module()
class TemperingHook(Hook):
    """Before a κ is validated or saved, fit its scorer and its tempering on training faces.

    ``RecognizerHook`` adds it to any run that lacks it. It needs no labels.

    Args:
        adapt: At the end, also adapt the scorer to up to 10,000 of those faces, as ``calibrate``
            does. It then does better on their kind, and may do a little worse on others.
    """

    priority = "BELOW_NORMAL"  # After ``EMAHook`` has swapped its weights in, before the saving.

    def __init__(self, adapt: bool = False) -> None:
        self.adapt = adapt
        self._dataset: Any = None

    def before_train(self, runner: Runner) -> None:
        if getattr(recognizer_of(runner.model), "has_kappa", False):
            self._dataset = runner.train_dataloader.dataset

    def _fit(self, runner: Runner) -> None:
        if self._dataset is None:
            return
        last = runner.iter + 1 >= runner.max_iters
        rows = sample_runs(len(self._dataset), _IMAGES_AT_THE_END if last else _IMAGES_ON_THE_WAY)
        parts, seen = [], 0
        with evaluating(model := recognizer_of(runner.model)):
            for batch in map(model.data_preprocessor, probe(self._dataset, rows, clean=True)):
                images, count = batch["inputs"], CLEAN + 1
                own, seen = rows[seen : seen + len(images)].tolist(), seen + len(images)
                damaged = views_of(images.cpu().byte(), own, count, 0)[CLEAN::count].to(images)
                both = torch.stack([images, damaged], dim=1).flatten(0, 1)
                parts.append(model.embed_batch(both, batch["data_samples"]))
        views = FaceEmbedding.join(parts).map(lambda own: own.float().unflatten(0, (-1, 2)))
        if not (views.mu.isfinite().all() and views.kappa.isfinite().all()):
            return  # The run has diverged, and the check before saving says so.
        model.take_fit(fit_scoring(views, _people(runner, rows, views.select(np.s_[:, 0]))))
        if self.adapt and last:
            rows = sample_runs(len(self._dataset), _IMAGES_ADAPTED_ON)
            with evaluating(model):
                batches = probed(model, self._dataset, rows, clean=True)
                faces = FaceEmbedding.join([model.embed_batch(*batch) for batch in batches])
            scorer = adapted(model.scorer, faces.map(np.asarray), _people(runner, rows, faces))
            model.take_fit(scorer.fitted)

    def before_val_epoch(self, runner: Runner) -> None:
        self._fit(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._fit(runner)
