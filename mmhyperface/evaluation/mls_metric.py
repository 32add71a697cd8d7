"""1:1 verification as an MMEngine metric."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmhyperface.errors import InputError
from mmhyperface.formats.face_set import FaceSet
from mmhyperface.formats.pair_lists import read_pairs
from mmhyperface.protocols.pairs import Pairs, all_pairs
from mmhyperface.protocols.summary import verification_figures
from mmhyperface.registry import METRICS


@METRICS.register_module()
class MLSMetric(BaseMetric):
    """10-fold accuracy, EER and TAR@FAR, by cosine and, if the model has a κ, by MLS.

    Figures run from 0 to 1, under keys like ``cosine/accuracy``, ``mls/eer``,
    ``mls/tar@far=1e-03`` and ``cosine/eer@reject=0.3``.

    Args:
        pairs: A list of ``image image label`` lines. Without it, all pairs of the labelled
            set are scored, and the accuracy counts both kinds of pair equally.
        fars: Where to read the TAR. A FAR that the pairs are too few for is left out.
        reject: Also give the EER without each of these shares of the images, lowest κ first.
        prefix: Put before every key.
    """

    default_prefix = ""

    def __init__(
        self,
        pairs: str | None = None,
        fars: Sequence[float] = (1e-2, 1e-3, 1e-4),
        reject: Sequence[float] = (),
        prefix: str | None = None,
    ) -> None:
        super().__init__(prefix=prefix)
        if not all(0 < rate < 1 for rate in (*fars, *reject)):
            raise InputError(f"fars and reject must lie between 0 and 1, not {fars} and {reject}.")
        self.pair_file, self.fars, self.reject = pairs, fars, reject
        self._listed: Pairs | None = None

    def bind(self, faces: FaceSet) -> None:
        """Check the images against the protocol. ``RecognizerHook`` does so before any step."""
        if self.pair_file is None:
            faces.require_labels()
        else:
            self._listed = read_pairs(self.pair_file, faces.names)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results.extend(data_samples)

    def evaluate(self, size: int) -> dict[str, float]:
        # Every process computes the figures, so that an error in them stops all, not one.
        gathered = [sample for part in all_gather_object(self.results) for sample in part]
        self.results.clear()
        figures = self.compute_metrics(gathered)
        return {f"{self.prefix}/{k}": v for k, v in figures.items()} if self.prefix else figures

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        # Samplers repeat a few images to give each process as many; keep one of each.
        by_index = {int(sample["index"]): sample for sample in reversed(results)}
        samples = [by_index[index] for index in sorted(by_index)]
        columns = {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}
        if self.pair_file is not None and self._listed is None:
            raise InputError("A pair list needs the images' names. Add RecognizerHook to the run.")
        pairs = self._listed or all_pairs(columns["label"])
        figures = verification_figures(
            pairs, columns["mu"], columns.get("kappa"), self.fars, self.reject
        )
        if unmeasured := [key for key, value in figures.items() if value is None]:
            print_log(f"Too few pairs to measure {', '.join(unmeasured)}.", "current", logging.INFO)
        return {key: value for key, value in figures.items() if value is not None}
