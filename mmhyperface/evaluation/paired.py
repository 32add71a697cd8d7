"""Comparing methods that were each trained with some seeds and scored on the same people."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmhyperface.evaluation.benchmarks.pairs.protocol import infer_people
from mmhyperface.evaluation.features import Features, Settings, similarities_of
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES, Measured, Scored, interval
from mmhyperface.evaluation.stats.rejection import REJECTED_SHARE, rejection_curve, surviving_pairs
from mmhyperface.evaluation.stats.summary import Reading, verify_pairs
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.people.pairs import Pairs, all_pairs, paired_people
from mmhyperface.scoring.scorers import MLS
from mmhyperface.structures.embedding import FaceEmbedding

Run = Mapping[str, Mapping[str, Any]]
"""By figure: its ``value``, and its ``draws`` over resamples of people that all runs share."""


def _figure(measured: Measured, *keys: str) -> dict[str, Any]:
    """Follow some keys into nested figures, and into each of their resamples."""
    values: list[Any] = [measured.figures, *measured.draws]
    for key in keys:
        values = [value[key] for value in values]
    draws = [None if draw is None or np.isnan(draw) else draw for draw in values[1:]]
    return dict(value=values[0], draws=draws)


def resampled_figures(
    embeddings: Embeddings, pairs: Pairs | None, labels: np.ndarray, fars: Sequence[float]
) -> Run:
    """Measure the EER, the TARs and the area under rejection, on ``pairs`` or on all.

    Keys start with a scorer's name. PFE-G's counts as ``mls``, and ``mls_raw/eer`` is by the
    untempered κ. Images are rejected by the model's own confidence, or else by the norm;
    ``cosine/eer@reject=0.2`` is one point of that curve.
    """
    pairs, run, no_fars = pairs or all_pairs(labels), {}, Reading(fars=())
    people = labels if (labels >= 0).all() else infer_people(pairs, embeddings)
    people = paired_people(pairs, people)
    for name, similarity in similarities_of(embeddings).items():
        name = "mls" if name == "pfe" else name
        features = Features(embeddings, Settings(similarity, fars=fars))
        scored = Scored(pairs, features.compare(pairs), people)
        measured = verify_pairs(scored, features.reading)
        run[f"{name}/eer"] = _figure(measured, "eer")
        for far in measured.figures["tar_at_far"]:
            run[f"{name}/tar@far={far}"] = _figure(measured, "tar_at_far", far)
        confidence = next(iter(features.confidences().values()))
        run[f"{name}/area"] = _figure(rejection_curve(scored, confidence, None, RESAMPLES), "area")
        if name == "cosine":
            left = surviving_pairs(pairs, confidence, REJECTED_SHARE)
            if 0 < pairs.same[left].sum() < left.sum():
                measured = verify_pairs(scored.select(left), no_fars)
                run[f"cosine/eer@reject={REJECTED_SHARE}"] = _figure(measured, "eer")
    if "kappa_raw" in embeddings:
        scores = MLS().pairs(pairs, FaceEmbedding(features.mu, embeddings.numbers("kappa_raw")))
        run["mls_raw/eer"] = _figure(verify_pairs(Scored(pairs, scores, people), no_fars), "eer")
    return {key: figure for key, figure in run.items() if figure["value"] is not None}


def _pooled(runs: Sequence[Run], figure: str, stream: int = 0) -> np.ndarray:
    """Return the mean over seeds, followed by its value in each resample of people and seeds."""
    table = np.array([run[figure]["draws"] for run in runs], dtype=float)
    seeds = np.random.default_rng(stream).integers(len(runs), size=table.shape)
    mean = np.mean([run[figure]["value"] for run in runs])
    return np.r_[mean, np.take_along_axis(table, seeds, axis=0).mean(axis=0)]


def _has(runs: Sequence[Run], figure: str) -> bool:
    return all(figure in run for run in runs)


def _difference(figure: str, gaps: np.ndarray) -> dict[str, Any]:
    span, verdict = interval(*gaps[1:]), "tie"
    if span and (span[0] > 0 or span[1] < 0):
        verdict = "better" if (span[0] > 0) == ("tar" in figure) else "worse"
    return dict(mean=float(gaps[0]), interval=span, verdict=verdict)


def compare_runs(runs: Sequence[Run], reference: Sequence[Run]) -> dict[str, dict[str, Any]]:
    """Give each figure's mean over seeds, its interval, and its ``difference`` from a reference.

    A figure by another score also gets its difference ``from_cosine``, seed by seed. The verdict
    is a ``tie`` if a difference's interval holds 0. Higher is better only for TARs.
    """
    found = {}
    for figure in (figure for figure in runs[0] if _has(runs, figure)):
        pooled, values = _pooled(runs, figure), [run[figure]["value"] for run in runs]
        own = dict(mean=float(pooled[0]), seeds=values, interval=interval(*pooled[1:]))
        if runs is not reference and _has(reference, figure):
            own["difference"] = _difference(figure, pooled - _pooled(reference, figure, 1))
        if figure != (cosine := "cosine/" + figure.partition("/")[2]) and _has(runs, cosine):
            own["from_cosine"] = _difference(figure, pooled - _pooled(runs, cosine))
        found[figure] = own
    return found
