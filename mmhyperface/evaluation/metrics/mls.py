"""1:1 verification of images as an MMEngine metric."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Part
from mmhyperface.errors import InputError
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.pairs.lists import pairs_of_set
from mmhyperface.evaluation.benchmarks.pairs.protocol import score_pair_list
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.evaluation.metrics.base import Columns, FaceMetric
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES
from mmhyperface.evaluation.stats.rejection import error_of, surviving_pairs
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.people.pairs import Pairs, pairs_from_labels
from mmhyperface.registry import METRICS


@METRICS.register_module()
class MLSMetric(FaceMetric):
    """10-fold accuracy, EER and TAR@FAR, by cosine and, if the model has a κ, by MLS.

    Figures run from 0 to 1, under keys like ``cosine/accuracy``, ``mls/eer``,
    ``mls/tar@far=1e-03`` and ``cosine/eer@reject=0.3``. Of a ``FaceSets``, each set's name comes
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
        super().__init__(settings, prefix, similarity)
        self.pair_file, self.fars, self.reject = pairs, fars, reject
        self.sets = [sets] if isinstance(sets, str) else sets
        self.analysis = Analysis(**(analysis or {}))
        self._bound: dict[str, tuple[Part, Pairs | None]] = {}

    def bind(self, faces: FaceSet) -> None:
        parts = self.choose(faces, self.sets)
        self._bound = {n: (p, pairs_of_set(p.faces, self.pair_file)) for n, p in parts.items()}

    def measure(self, columns: Columns) -> dict[str, dict[str, Any]]:
        sets = {n: (self.embeddings(columns, p), pairs) for n, (p, pairs) in self._bound.items()}
        if not sets:
            if self.pair_file is not None or self.sets:
                raise self.unbound()
            sets[""] = self.as_embeddings("the test set", columns, columns["index"]), None
        results = {}
        for name, (embeddings, pairs) in sets.items():
            labels: Any = embeddings.get("label") if pairs is None else None
            score = partial(self._score, embeddings, pairs or pairs_from_labels(labels), labels)
            results.update(self.by_each_score(name, embeddings, score))
        return results

    def _score(
        self, embeddings: Embeddings, pairs: Pairs, labels: np.ndarray | None, settings: Settings
    ) -> dict[str, Any]:
        source = self.pair_file or embeddings.source
        result, scores, _ = score_pair_list(
            embeddings, pairs, source, settings, self.analysis, labels
        )
        if self.reject and (kappa := Features(embeddings, settings).kappa) is not None:
            kept = {f"{share:g}": surviving_pairs(pairs, kappa, share) for share in self.reject}
            result["eer_at_reject"] = {
                k: error_of(scores[v], pairs.same[v]) for k, v in kept.items()
            }
        return result


@METRICS.register_module()
class BinsMetric(MLSMetric):
    """insightface's accuracy on each ``.bin``, and their ``mean_accuracy``: by MLS, given a κ."""

    def __init__(self) -> None:
        super().__init__(fars=[1e-2], mirror="add", grid=True, resamples=0)

    def evaluate(self, size: int) -> dict[str, float]:
        figures = super().evaluate(size)
        by_mls, by_cosine = (
            [value for key, value in figures.items() if key.endswith(f"/{score}/accuracy")]
            for score in ("mls", "cosine")
        )
        return dict(figures, mean_accuracy=float(np.mean(by_mls or by_cosine or 0)))
