"""IJB-A, IJB-B and IJB-C as MMEngine metrics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Part
from mmhyperface.errors import InputError
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.ijb.protocol import IJB, IJBA
from mmhyperface.evaluation.features import Settings
from mmhyperface.evaluation.metrics.base import Columns, FaceMetric
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES
from mmhyperface.registry import METRICS


@METRICS.register_module()
class IJBMetric(FaceMetric):
    """1:1 and 1:N on templates, under keys like ``mls/tar@far=1e-04`` and ``cosine/rank1``.

    Give ``templates`` for IJB-B or IJB-C, or ``splits`` for IJB-A.

    Args:
        templates: ``face_tid_mid.txt``.
        pairs: ``template_pair_label.txt``, for 1:1.
        galleries: The ``1N_gallery_*.csv``, for 1:N.
        probes: ``1N_probe_mixed.csv``, for 1:N.
        splits: ``IJB-A_11_sets``, ``IJB-A_1N_sets``, or the folder that holds both.
        detector_scores: Weigh images by the last number of their line in this file.
        mirror: As for ``MLSMetric``.
        use_norm: Weigh images by their embedding's norm. MLS then pools by the mean too.
        pooling: ``"mean"`` or ``"fusion"``; by default the former for cosine, and else the latter.
        reduce: A template's κ is the ``"sum"`` or the ``"mean"`` over its media.
        fars: Where to read the TAR; by default every power of ten down to 1e-6.
        far_rule: As for ``MLSMetric``.
        resamples: As for ``MLSMetric``.
        analysis: As for ``MLSMetric``, on single images of the paired templates.
        sets: Which set of a ``FaceSets`` holds the images.
        prefix: Put before every key.
        similarity: As for ``MLSMetric``.
    """

    def __init__(
        self,
        templates: str | None = None,
        pairs: str | None = None,
        galleries: Sequence[str] = (),
        probes: str | None = None,
        splits: str | None = None,
        detector_scores: str | None = None,
        mirror: str = "fused",
        use_norm: bool = False,
        pooling: str | None = None,
        reduce: str = "sum",
        fars: Sequence[float] | None = None,
        far_rule: str = "below",
        resamples: int = RESAMPLES,
        analysis: dict[str, Any] | None = None,
        sets: Sequence[str] | None = None,
        prefix: str | None = None,
        similarity: Any = None,
    ) -> None:
        settings = Settings(None, mirror, use_norm, pooling, reduce, fars, far_rule, resamples)
        super().__init__(
            replace(settings, pooling=pooling or "mean") if use_norm else settings,
            prefix,
            similarity,
        )
        self._read: Callable[[Sequence[str]], IJB | IJBA]
        if templates and not splits:
            galleries = [galleries] if isinstance(galleries, str) else galleries
            self._read = lambda n: IJB(n, templates, pairs, galleries, probes, detector_scores)
        elif splits and not (templates or pairs or galleries or probes):
            self._read = lambda names: IJBA(names, splits, detector_scores)
        else:
            raise InputError(
                "IJBMetric needs IJB-B's or IJB-C's templates, or IJB-A's splits alone."
            )
        self.sets = [sets] if isinstance(sets, str) else sets
        self.analysis = Analysis(**(analysis or {}))
        self._bound: dict[str, tuple[Part, IJB | IJBA]] = {}

    def bind(self, faces: FaceSet) -> None:
        parts = self.choose(faces, self.sets)
        self._bound = {name: (part, self._read(part.faces.names)) for name, part in parts.items()}

    def measure(self, columns: Columns) -> dict[str, dict[str, Any]]:
        if not self._bound:
            raise self.unbound()
        results = {}
        for name, (part, benchmark) in self._bound.items():
            embeddings = self.embeddings(columns, part)
            score = partial(benchmark.score, embeddings, analysis=self.analysis)
            results.update(self.by_each_score(name, embeddings, score))
        return results
