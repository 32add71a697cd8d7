"""Pooling the templates, and scoring them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, located
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.ijb import lists as ijb
from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.stats.bootstrap import Scored, average
from mmhyperface.evaluation.stats.identification import identify
from mmhyperface.evaluation.stats.summary import verify_pairs
from mmhyperface.fusion.pooling import Templates, pool
from mmhyperface.io.columns import read_scores
from mmhyperface.io.names import Finder
from mmhyperface.people.pairs import Pairs, distinct_draws, people_of
from mmhyperface.structures.embedding import FaceEmbedding

_SINGLE_PAIRS_OF_A_KIND = 500_000
Pooling = Callable[[Templates], FaceEmbedding]


def _single_image_pairs(templates: Templates, pairs: Pairs, most: int) -> Pairs:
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


class IJB:
    """IJB-B's or IJB-C's lists, or the folder of IJB-A's splits, read and checked.

    Each is held as pair lists and searches, keyed by file. IJB-A has templates for each split; the
    others have one set of ``templates``. ``IJBMetric`` explains the files.
    """

    def __init__(
        self,
        names: Sequence[str],
        templates: str | None = None,
        pairs: str | None = None,
        galleries: Sequence[str] = (),
        probes: str | None = None,
        ijba: str | None = None,
        detector_scores: str | None = None,
    ) -> None:
        self._templates: Templates | None = None
        self._pairs: dict[str, tuple[Templates, Pairs, np.ndarray]] = {}
        self._searches: dict[str, list[ijb.Subjects]] = {}
        if templates:
            self._files = dict(templates=templates, pair_list=pairs, probes=probes)
            self._read_lists(names, templates, pairs, galleries, probes)
        else:
            self._files = dict(splits=str(ijba))
            self._read_splits(Finder(names), Path(str(ijba)).expanduser())
        self._files["detector_scores"] = detector_scores and str(detector_scores)
        self._weights = self._read_weights(detector_scores, names) if detector_scores else None

    def _read_lists(
        self, names: Sequence[str], path: str, pairs: Any, galleries: Sequence[str], probes: Any
    ) -> None:
        if bool(galleries) != bool(probes) or not (pairs or probes):
            raise InputError(
                "With IJB's templates, give its pairs for 1:1, or its galleries and its probes "
                "for 1:N, or all of them."
            )
        self._templates = templates = ijb.read_templates(Path(path).expanduser(), names)
        if pairs:
            listed = ijb.read_template_pairs(Path(pairs).expanduser(), templates)
            self._pairs[pairs] = templates, listed, people_of(listed, len(templates.ids))
        if probes:
            sides = [
                ijb.read_subjects(Path(p).expanduser(), templates) for p in (probes, *galleries)
            ]
            self._searches = {str(g): [sides[0], sides[n]] for n, g in enumerate(galleries, 1)}
            self._everyone = np.unique(np.concatenate([side.subjects for side in sides]))

    def _read_splits(self, find: Finder, root: Path) -> None:
        compared = {
            path: ijb.read_metadata(metadata, find)
            for metadata, path in ijb.find_splits(root, "verify_metadata", "verify_comparisons")
        }
        for gallery, probes in ijb.find_splits(root, "search_gallery", "search_probe"):
            self._searches[str(gallery)] = [ijb.read_metadata(p, find) for p in (probes, gallery)]
        sides = [*compared.values(), *(side for both in self._searches.values() for side in both)]
        if not sides:
            raise InputError(
                f"{root} has no split1/verify_metadata_1.csv or split1/search_gallery_1.csv. "
                "Give IJB-A_11_sets, IJB-A_1N_sets, or the folder that holds both."
            )
        self._everyone = np.unique(np.concatenate([side.subjects for side in sides]))
        for path, side in compared.items():
            people = np.searchsorted(self._everyone, side.subjects)
            self._pairs[str(path)] = side.templates, ijb.read_comparisons(path, side), people

    def _read_weights(self, path: str, names: Sequence[str]) -> np.ndarray:
        lists = [*self._pairs.values(), *(s for both in self._searches.values() for s in both)]
        images = np.concatenate([templates.image for templates, _, _ in lists])
        weights = read_scores(path, names, np.unique(images))
        if len(negative := images[weights[images] < 0]):
            raise InputError(
                f"{path}: {names[negative[0]]} has a negative score, which cannot weigh an "
                "image. Give scores of 0 or more."
            )
        return weights

    def score(self, features: Features, analysis: Analysis) -> dict[str, Any]:
        if analysis and not self._pairs:
            wanted = "IJB's pair list" if self._templates else "IJB-A_11_sets"
            raise InputError(f"Rejection and groups are measured on pairs. Give {wanted}.")
        figures = self._measure(features)
        if analysis:
            figures.update(analysis.run(features, self._single_images(features)))
        pooling = {
            key: getattr(features.settings, key) for key in ("pooling", "reduce", "use_norm")
        }
        return features.result(figures, **pooling, **self._files)

    def _measure(self, features: Features) -> dict[str, Any]:
        fusion, reduce = features.settings.pooling == "fusion", features.settings.reduce

        def pool_anew(templates: Templates) -> FaceEmbedding:
            blocks = (faces for _, faces in features.blocks())
            return pool(templates, blocks, self._weights, fusion, reduce)

        shared = self._templates and pool_anew(self._templates)
        pooled = (lambda _: shared) if shared else pool_anew
        figures: dict[str, Any] = dict(templates=len(shared.mu)) if shared else {}
        if self._searches:
            figures["identification"] = self._search(features, pooled)
        return figures | self._verify(features, pooled) if self._pairs else figures

    def _verify(self, features: Features, pooled: Pooling) -> dict[str, Any]:
        parts, population = {}, None if self._templates else len(self._everyone)
        for path, (templates, pairs, people) in self._pairs.items():
            scored = Scored(pairs, features.scorer.pairs(pairs, pooled(templates)), people)
            with located(path):
                parts[path] = verify_pairs(scored, features.reading, population=population)
        if self._templates:
            return dict(parts[path].result(), people=scored.population)
        return dict(
            average([*parts.values()], ["eer", "tar_at_far", "far_reached"]).result(),
            pairs=sum(part.figures["pairs"] for part in parts.values()),
            people=population,
            splits={path: part.result() for path, part in parts.items()},
        )

    def _search(self, features: Features, pooled: Pooling) -> dict[str, Any]:
        def side(listed: ijb.Subjects) -> tuple[FaceEmbedding, np.ndarray]:
            faces = pooled(listed.templates).select(listed.places)
            return faces, np.searchsorted(self._everyone, listed.subjects)

        parts, sizes = {}, (features.settings.resamples, len(self._everyone))
        for path, (probes, gallery) in self._searches.items():
            with located(path):
                parts[path] = identify(features.scorer, *side(probes), *side(gallery), *sizes)
        # As in insightface, IJB-B's and IJB-C's ranks are over all enrolled probes together.
        weights = [own.figures["enrolled_probes"] for own in parts.values()]
        ranks = average([*parts.values()], ["rank"], weights if self._templates else None).result()
        rates = average([*parts.values()], ["tpir_at_fpir", "fpir_reached"]).result()
        each = {path: part.result() for path, part in parts.items()}
        return dict(
            ranks | rates, intervals=ranks["intervals"] | rates["intervals"], galleries=each
        )

    def _single_images(self, features: Features) -> Scored:
        """Score single images in place of templates, as HypersFace's risk-controlled test does."""
        people, drawn = np.zeros(len(features.embeddings), dtype=np.int64), []
        for templates, pairs, subjects in self._pairs.values():
            people[templates.image] = subjects[templates.template]
            most = _SINGLE_PAIRS_OF_A_KIND // len(self._pairs)
            drawn.append(_single_image_pairs(templates, pairs, most))
        singles = Pairs.join(drawn)
        return Scored(singles, features.compare(singles), people)
