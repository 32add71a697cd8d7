"""Pooling the templates, and scoring them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, located
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.ijb import lists as ijb
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.evaluation.stats.bootstrap import Measured, average
from mmhyperface.evaluation.stats.identification import identify
from mmhyperface.evaluation.stats.summary import verify_pairs
from mmhyperface.fusion.pooling import Templates, pool
from mmhyperface.io.columns import read_scores
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.io.names import Finder
from mmhyperface.people.pairs import Pairs, distinct_draws, people_of
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding

_SINGLE_PAIRS_OF_A_KIND = 500_000
_VERIFIED = "eer", "tar_at_far", "far_reached"
_SEARCHED = "tpir_at_fpir", "fpir_reached"


def _path(name: str | Path) -> Path:
    return Path(name).expanduser()


class _Benchmark:
    """What the two layouts share. Their lists are read, and so checked, on construction."""

    _files: dict[str, Any]
    _weights: np.ndarray | None = None

    def _read_weights(self, path: str | None, names: Sequence[str], *used: Templates) -> None:
        self._files["detector_scores"] = path and str(path)
        if path:
            images = np.concatenate([templates.image for templates in used])
            self._weights = read_scores(path, names, images)
            if len(negative := images[self._weights[images] < 0]):
                raise InputError(
                    f"{path}: {names[negative[0]]} has a negative score, which cannot weigh an "
                    "image. Give scores of 0 or more."
                )

    def _pool(self, features: Features, templates: Templates) -> FaceEmbedding:
        fusion, reduce = features.settings.pooling == "fusion", features.settings.reduce
        return pool(templates, features.blocks(), self._weights, fusion, reduce)

    def _result(self, embeddings: Embeddings, settings: Settings, figures: Any) -> dict[str, Any]:
        pooling = {key: getattr(settings, key) for key in ("pooling", "reduce", "use_norm")}
        return settings.result(embeddings, figures, **pooling, **self._files)


def single_image_pairs(templates: Templates, pairs: Pairs, most: int) -> Pairs:
    """Pair the images of paired templates: all of them, or a seeded ``most`` of each kind."""
    sizes = np.bincount(templates.template)
    starts, rng, parts = np.cumsum(sizes) - sizes, np.random.default_rng(0), []
    images = templates.image[np.argsort(templates.template, kind="stable")]
    for kind in (pairs.select(pairs.same), pairs.select(~pairs.same)):
        pair, place = distinct_draws(sizes[kind.first] * sizes[kind.second], most, rng)
        left, right = np.divmod(place, sizes[kind.second[pair]])
        first, second = starts[kind.first[pair]] + left, starts[kind.second[pair]] + right
        parts.append(Pairs(images[first], images[second], kind.same[pair]))
    drawn = Pairs.join(parts)
    return drawn.select(drawn.first != drawn.second)


def _analyse(
    features: Features, analysis: Analysis, parts: Sequence[tuple[Templates, Pairs, np.ndarray]]
) -> dict[str, Any]:
    """Analyse single images, as HypersFace's risk-controlled test does, templates aside."""
    people, drawn = np.zeros(len(features.embeddings), dtype=np.int64), []
    for templates, pairs, subjects in parts:
        people[templates.image] = subjects[templates.template]
        drawn.append(single_image_pairs(templates, pairs, _SINGLE_PAIRS_OF_A_KIND // len(parts)))
    singles = Pairs.join(drawn)
    return analysis.run(features, singles, features.compare(singles), people)


def _mean_search(parts: Sequence[Measured]) -> dict[str, Any]:
    """As insightface: ranks over all enrolled probes, and the open set's rates by gallery."""
    ranks = average(parts, ["rank"], [part.figures["enrolled_probes"] for part in parts]).result()
    rates = average(parts, _SEARCHED).result()
    intervals = {**ranks["intervals"], **rates["intervals"]}
    return {**ranks, **rates, "intervals": intervals}


class IJB(_Benchmark):
    """IJB-B or IJB-C.

    Args:
        names: The embedded images.
        templates: ``face_tid_mid.txt``.
        pairs: ``template_pair_label.txt``, for 1:1.
        galleries: ``1N_gallery_*.csv``, for 1:N.
        probes: ``1N_probe_mixed.csv``, for 1:N.
        detector_scores: A file whose lines end in a weight, such as ``name_5pts_score.txt``.
    """

    def __init__(
        self,
        names: Sequence[str],
        templates: str,
        pairs: str | None = None,
        galleries: Sequence[str] = (),
        probes: str | None = None,
        detector_scores: str | None = None,
    ) -> None:
        if bool(galleries) != bool(probes) or not (pairs or probes):
            raise InputError(
                "With IJB's templates, give its pairs for 1:1, or its galleries and its probes "
                "for 1:N, or all of them."
            )
        self._files = dict(templates=templates, pair_list=pairs, probes=probes)
        self._templates = ijb.read_templates(_path(templates), names)
        self._pairs = ijb.read_template_pairs(_path(pairs), self._templates) if pairs else None
        self._probes = ijb.read_subjects(_path(probes), self._templates) if probes else None
        self._galleries = {g: ijb.read_subjects(_path(g), self._templates) for g in galleries}
        self._read_weights(detector_scores, names, self._templates)

    def score(
        self, embeddings: Embeddings, settings: Settings, analysis: Analysis
    ) -> dict[str, Any]:
        features = Features(embeddings, settings)
        settings, scorer = features.settings, features.scorer
        if analysis and self._pairs is None:
            raise InputError("Rejection and groups are measured on pairs. Give IJB's pair list.")
        pooled = self._pool(features, self._templates)
        figures: dict[str, Any] = dict(templates=len(pooled.mu))
        if self._probes is not None:
            figures["identification"] = self._search(
                scorer, pooled, self._probes, settings.resamples
            )
        if (pairs := self._pairs) is not None:
            people, scores = people_of(pairs, len(pooled.mu)), scorer.pairs(pairs, pooled)
            with located(self._files["pair_list"]):
                measured = verify_pairs(pairs, scores, people, settings.reading, folds=False)
            figures.update(measured.result(), people=int(people.max()) + 1)
            del scores, pooled
            if analysis:
                parts = [(self._templates, pairs, people)]
                figures.update(_analyse(features, analysis, parts))
        return self._result(embeddings, settings, figures)

    def _search(
        self, scorer: Scorer, pooled: FaceEmbedding, probes: ijb.Subjects, resamples: int
    ) -> dict[str, Any]:
        everyone = np.unique(
            np.concatenate([s.subjects for s in (probes, *self._galleries.values())])
        )

        def side(listed: ijb.Subjects) -> tuple[FaceEmbedding, np.ndarray]:
            return pooled.select(listed.templates), np.searchsorted(everyone, listed.subjects)

        parts = {}
        for path, gallery in self._galleries.items():
            with located(path):
                parts[str(path)] = identify(
                    scorer, *side(probes), *side(gallery), resamples, len(everyone)
                )
        each = {path: part.result() for path, part in parts.items()}
        return dict(_mean_search(list(parts.values())), galleries=each)


class IJBA(_Benchmark):
    """IJB-A: each of its splits, and their mean.

    Args:
        names: The embedded images.
        folder: ``IJB-A_11_sets``, ``IJB-A_1N_sets``, or the folder that holds both.
        detector_scores: A file whose lines end in a weight.
    """

    def __init__(
        self, names: Sequence[str], folder: str, detector_scores: str | None = None
    ) -> None:
        self._files, find, root = dict(splits=str(folder)), Finder(names), _path(folder)
        self._verify, self._search = {}, {}
        for metadata, comparisons in ijb.find_splits(root, "verify_metadata", "verify_comparisons"):
            templates, subjects = ijb.read_metadata(metadata, find)
            pairs = ijb.read_comparisons(comparisons, templates, subjects)
            self._verify[comparisons] = templates, pairs, subjects
        for gallery, probes in ijb.find_splits(root, "search_gallery", "search_probe"):
            self._search[gallery] = [ijb.read_metadata(path, find) for path in (probes, gallery)]
        lists = [(templates, subjects) for templates, _, subjects in self._verify.values()]
        lists += [listed for sides in self._search.values() for listed in sides]
        if not lists:
            raise InputError(
                f"{folder} has no split1/verify_metadata_1.csv or split1/search_gallery_1.csv. "
                "Give IJB-A_11_sets, IJB-A_1N_sets, or the folder that holds both."
            )
        self._everyone = np.unique(np.concatenate([subjects for _, subjects in lists]))
        self._read_weights(detector_scores, names, *(templates for templates, _ in lists))

    def score(
        self, embeddings: Embeddings, settings: Settings, analysis: Analysis
    ) -> dict[str, Any]:
        features = Features(embeddings, settings)
        settings, scorer, population = features.settings, features.scorer, len(self._everyone)
        if analysis and not self._verify:
            raise InputError("Rejection and groups are measured on pairs. Give IJB-A_11_sets.")

        def side(templates: Templates, subjects: np.ndarray) -> tuple[FaceEmbedding, np.ndarray]:
            pooled = self._pool(features, templates)
            return pooled, np.searchsorted(self._everyone, subjects)

        figures: dict[str, Any] = {}
        verified, searched, parts = {}, {}, []
        for path, (templates, pairs, subjects) in self._verify.items():
            pooled, people = side(templates, subjects)
            parts.append((templates, pairs, people))
            with located(path):
                verified[str(path)] = verify_pairs(
                    pairs, scorer.pairs(pairs, pooled), people, settings.reading, False, population
                )
        if verified:
            figures.update(
                average(list(verified.values()), _VERIFIED).result(),
                pairs=sum(part.figures["pairs"] for part in verified.values()),
                people=population,
                splits={name: part.result() for name, part in verified.items()},
            )
        for path, (probes, gallery) in self._search.items():
            with located(path):
                searched[str(path)] = identify(
                    scorer, *side(*probes), *side(*gallery), settings.resamples, population
                )
        if searched:
            mean = average(list(searched.values()), ["rank", *_SEARCHED]).result()
            each = {name: part.result() for name, part in searched.items()}
            figures["identification"] = dict(mean, galleries=each)
        if analysis:
            figures.update(_analyse(features, analysis, parts))
        return self._result(embeddings, settings, figures)
