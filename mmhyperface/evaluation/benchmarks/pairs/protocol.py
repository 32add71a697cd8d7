"""Scoring a list of pairs."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError, located
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.pairs.lists import consecutive_pairs, read_pairs
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.evaluation.stats.summary import verify_pairs
from mmhyperface.io.columns import person_names
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.people.pairs import Pairs, paired_people, people_of


class Scored(NamedTuple):
    result: dict[str, Any]
    scores: np.ndarray
    people: np.ndarray


def pairs_of(embeddings: Embeddings, pair_list: str | Path | None) -> Pairs:
    """Read a pair list, or take the pairs that were stored with the embeddings of a ``.bin``."""
    if pair_list is not None:
        return read_pairs(pair_list, embeddings.names)
    if "issame" not in embeddings:
        raise InputError(
            f"{embeddings.source} is not from a .bin, so it holds no pairs. Name a protocol, as "
            "with --pairs FILE; 'mmhyperface pairs' writes a list for your own folder."
        )
    return consecutive_pairs(embeddings.get("issame"), embeddings.names, embeddings.source)


def infer_people(pairs: Pairs, names: Sequence[str], mu: np.ndarray | None = None) -> np.ndarray:
    """Tell people apart by the pairs, by folders and file names, and by repeated embeddings."""
    folders = [posixpath.dirname(name) for name in names]
    hints: list[Any] = [folders, [*map(posixpath.dirname, folders)]]
    hints.append([person_names(name)[-1] for name in names])
    if mu is not None:
        hints.append([hash(row.round(4).tobytes()) for row in mu])
    return people_of(pairs, len(names), map(np.array, hints))


def score_pair_list(
    embeddings: Embeddings,
    pairs: Pairs,
    source: str | Path,
    settings: Settings,
    analysis: Analysis | None = None,
    labels: np.ndarray | None = None,
) -> Scored:
    """Measure the accuracy, the EER and the TARs, with intervals.

    Args:
        embeddings: Of the images.
        pairs: Among them.
        source: Where the pairs come from.
        settings: How to score.
        analysis: What to add.
        labels: Each image's person, if it is known; otherwise it is inferred for the intervals.
    """
    features = Features(embeddings, settings)
    settings, scores = features.settings, features.compare(pairs)
    if labels is None:
        labels = infer_people(pairs, embeddings.names, features.mu)
    people = paired_people(pairs, labels)
    with located(source):
        figures = verify_pairs(pairs, scores, people, settings.reading).result()
    figures["people"] = int(people.max()) + 1
    if analysis:
        figures.update(analysis.run(features, pairs, scores, people))
    result = settings.result(embeddings, figures, pair_list=str(source), grid=settings.reading.grid)
    return Scored(result, scores, people)
