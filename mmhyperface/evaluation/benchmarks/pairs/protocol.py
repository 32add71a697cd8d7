"""Scoring a list of pairs."""

import posixpath
import re
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, located
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.pairs.lists import consecutive_pairs, read_pairs
from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.stats.bootstrap import Scored
from mmhyperface.evaluation.stats.summary import verify_pairs
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.people.pairs import Pairs, paired_people, people_of


def infer_people(pairs: Pairs, embeddings: Embeddings, mu: np.ndarray | None = None) -> np.ndarray:
    """Work out who is in each image, starting from the same-person pairs.

    Images that share a label, a folder, a name or their μ are joined too, unless the pairs
    contradict that hint.
    """
    names = embeddings.names
    folders = [posixpath.dirname(name) for name in names]
    hints: list[Any] = [embeddings.labels, folders, [*map(posixpath.dirname, folders)]]
    hints.append([re.sub(r".*/|_[0-9]+(\.\w+)?$", "", name) for name in names])  # As in LFW.
    if mu is not None:
        hints.append([hash(row.round(4).tobytes()) for row in mu])
    return people_of(pairs, len(names), map(np.array, hints))


def score_pair_list(
    features: Features, analysis: Analysis, pairs: Pairs, source: str | Path, labels: Any = None
) -> tuple[dict[str, Any], Scored]:
    """Measure the accuracy, the EER and the TARs. Without ``labels``, the people are inferred."""
    if labels is None:
        labels = infer_people(pairs, features.embeddings, features.mu)
    scored = Scored(pairs, features.compare(pairs), paired_people(pairs, labels))
    with located(source):
        figures = verify_pairs(scored, features.reading, folds=True).result()
    figures.update(people=scored.population, **analysis.run(features, scored))
    return features.result(figures, pair_list=str(source), grid=features.reading.grid), scored


def score_file(features: Features, analysis: Analysis, pair_list: str | None) -> dict[str, Any]:
    """Score a pair list, or the pairs that were stored with the embeddings of a ``.bin``."""
    embeddings = features.embeddings
    if features.settings.grid and not features.reading.grid:
        raise InputError("--grid holds thresholds for cosines. Add --similarity cosine.")
    if pair_list is not None:
        pairs = read_pairs(pair_list, embeddings.names)
    elif "issame" in embeddings:
        pairs = consecutive_pairs(embeddings.get("issame"), embeddings.names, embeddings.source)
    else:
        raise InputError(
            f"{embeddings.source} is not from a .bin, so it holds no pairs. Name a protocol, as "
            "with --pairs FILE; 'mmhyperface pairs' writes a list for your own folder."
        )
    return score_pair_list(features, analysis, pairs, pair_list or embeddings.source)[0]
