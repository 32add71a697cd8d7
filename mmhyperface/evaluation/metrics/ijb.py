"""IJB-A, IJB-B and IJB-C as MMEngine metrics."""

from collections.abc import Sequence
from typing import Any

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.ijb.protocol import IJB
from mmhyperface.evaluation.features import Settings
from mmhyperface.evaluation.metrics.base import Columns, FaceMetric, Results
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES
from mmhyperface.registry import METRICS


@METRICS.register_module()
class IJBMetric(FaceMetric):
    """1:1 and 1:N on templates, under keys like ``mls/tar@far=1e-04`` and ``cosine/rank1``.

    Give ``templates`` for IJB-B or IJB-C, or ``splits`` for IJB-A. The arguments that are not
    listed here are as for ``MLSMetric``.

    Args:
        templates: ``face_tid_mid.txt``.
        pairs: ``template_pair_label.txt``, for 1:1.
        galleries: The ``1N_gallery_*.csv``, for 1:N.
        probes: ``1N_probe_mixed.csv``, for 1:N.
        splits: ``IJB-A_11_sets``, ``IJB-A_1N_sets``, or the folder that holds both.
        detector_scores: Weigh images by the last number of their line in this file.
        use_norm: Weigh images by their embedding's norm. MLS then pools by the mean too.
        pooling: ``"mean"`` or ``"fusion"``; by default the former for cosine, and else the latter.
        reduce: A template's κ is the ``"sum"`` or the ``"mean"`` over its media.
        fars: Where to read the TAR; by default every power of ten down to 1e-6.
        analysis: As for ``MLSMetric``, on single images of the paired templates.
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
        pooling = pooling or ("mean" if use_norm else None)
        settings = Settings(None, mirror, use_norm, pooling, reduce, fars, far_rule, resamples)
        super().__init__(settings, prefix, similarity, sets)
        if not (templates or splits) or (splits and (templates or pairs or galleries or probes)):
            raise InputError(
                "IJBMetric needs IJB-B's or IJB-C's templates, or IJB-A's splits alone."
            )
        galleries = [galleries] if isinstance(galleries, str) else galleries
        self._lists = templates, pairs, galleries, probes, splits, detector_scores
        self.analysis = Analysis(**(analysis or {}))

    def bind(self, faces: FaceSet) -> None:
        super().bind(faces)
        self._protocols = {k: IJB(part.faces.names, *self._lists) for k, part in self.parts.items()}

    def measure(self, columns: Columns) -> Results:
        for name, part in self.parts.items():
            for key, features in self.each_score(name, self.embeddings(columns, part)):
                yield key, self._protocols[name].score(features, self.analysis)
