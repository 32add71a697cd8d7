"""1:1 verification of images as an MMEngine metric."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.pairs.lists import pairs_of_set
from mmhyperface.evaluation.benchmarks.pairs.protocol import score_pair_list
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.evaluation.metrics.base import Columns, FaceMetric, Results
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES
from mmhyperface.evaluation.stats.rejection import error_of, surviving_pairs
from mmhyperface.people.pairs import Pairs, pairs_from_labels
from mmhyperface.registry import METRICS
from mmhyperface.scoring.scorers import stored_scorer


@METRICS.register_module()
class MLSMetric(FaceMetric):
    """10-fold accuracy, EER and TAR@FAR, by cosine and, given a κ, by MLS and the model's score.

    Figures run from 0 to 1, under keys like ``cosine/accuracy``, ``mls/eer``,
    ``llr/tar@far=1e-03`` and ``cosine/eer@reject=0.3``. Of a ``FaceSets``, each set's name comes
    before them. Of a model of mmpretrain's own, which gives no embedding, it compares the scores.

    Args:
        pairs: A pair list. Without it, a ``.bin`` gives its own pairs. Of any other set all
            pairs are scored, or of over 12,000 images a seeded draw; the accuracy counts both
            kinds of pair equally.
        fars: Where to read the TAR. A FAR that the pairs are too few for is left out.
        reject: Also give the EER without each of these shares of the images, lowest κ first.
        prefix: Put before every key.
        sets: Which sets of a ``FaceSets`` to score; by default, each.
        mirror: ``"fused"`` follows the model's ``flip_test``; ``"add"`` adds the raw embeddings
            of image and mirror, as insightface does; ``"none"`` takes the image alone.
        far_rule: ``"below"``, the highest FAR not above the target, or ``"nearest"``.
        grid: For the accuracy by cosine, try only insightface's 400 thresholds.
        resamples: Of people, for the intervals; 0 for none.
        analysis: Any of ``rejection``, ``outside_scores``, ``groups``, ``at_far``,
            ``reject_share``, ``edc``, ``fmr``, ``starting_error`` and ``limit``, as in ``score``.
        similarity: A registered scorer's name or config, or a list of them, to report as well.
            The model's own scorer is always reported.
    """

    pools = False

    def __init__(
        self,
        pairs: str | None = None,
        fars: Sequence[float] = (1e-2, 1e-3, 1e-4),
        reject: Sequence[float] = (),
        prefix: str | None = None,
        sets: Sequence[str] | None = None,
        mirror: str = "fused",
        far_rule: str = "below",
        grid: bool = False,
        resamples: int = RESAMPLES,
        analysis: dict[str, Any] | None = None,
        similarity: Any = None,
    ) -> None:
        if not all(0 < rate < 1 for rate in (*fars, *reject)):
            raise InputError(f"fars and reject must lie between 0 and 1, not {fars} and {reject}.")
        settings = Settings(
            mirror=mirror, fars=fars, far_rule=far_rule, resamples=resamples, grid=grid
        )
        super().__init__(settings, prefix, similarity, sets)
        self.pair_file, self.reject, self.analysis = pairs, reject, Analysis(**(analysis or {}))
        self.needs_names, self._pairs = bool(pairs or sets), dict[str, Pairs | None]()

    def bind(self, faces: FaceSet) -> None:
        super().bind(faces)
        self._pairs = {
            k: pairs_of_set(part.faces, self.pair_file) for k, part in self.parts.items()
        }

    def measure(self, columns: Columns) -> Results:
        sets = {name: self.embeddings(columns, part) for name, part in self.parts.items()}
        sets = sets or {"": self.as_embeddings("the test set", columns, columns["index"])}
        for name, embeddings in sets.items():
            pairs, labels = self._pairs.get(name), None
            if pairs is None:
                labels = embeddings.get("label")
                pairs = pairs_from_labels(labels)
            for key, features in self.each_score(name, embeddings):
                yield key, self._score(features, pairs, labels)

    def _score(self, features: Features, pairs: Pairs, labels: np.ndarray | None) -> dict[str, Any]:
        source = self.pair_file or features.embeddings.source
        result, scored = score_pair_list(features, self.analysis, pairs, source, labels)
        if self.reject and features.kappa is not None:
            errors = result["eer_at_reject"] = {}
            for share in self.reject:
                left = surviving_pairs(pairs, features.kappa, share)
                errors[f"{share:g}"] = error_of(scored.scores[left], pairs.same[left])
        return result


@METRICS.register_module()
class BinsMetric(MLSMetric):
    """insightface's accuracy on each ``.bin``, and their ``mean_accuracy`` by the model's score."""

    def __init__(self) -> None:
        super().__init__(fars=[1e-2], mirror="add", grid=True, resamples=0)

    def evaluate(self, size: int) -> dict[str, float]:
        figures = super().evaluate(size)
        own = stored_scorer(json.loads(self._scorer or "{}"), "cosine").name
        accuracies = [value for key, value in figures.items() if key.endswith(f"/{own}/accuracy")]
        return dict(figures, mean_accuracy=float(np.mean(accuracies or 0)))
