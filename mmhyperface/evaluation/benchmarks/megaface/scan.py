"""MegaFace's protocol: a few probes against a stream of distractors too long to hold."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import Measured, WeightedPairs, person_counts, share
from mmhyperface.evaluation.stats.summary import Reading, read_roc, resampled_tars
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.vmf._search import growing_slices


class DistractorScan:
    """Each probe's best distractor, and the highest scores of all, as distractors stream past.

    The highest FAR of the ``reading`` decides how many scores are kept. ``distractors`` says how
    many will come, over all scans that are to be merged.
    """

    def __init__(
        self, scorer: Scorer, probes: FaceEmbedding, reading: Reading, distractors: int
    ) -> None:
        self._scorer, self._probes, self._reading, self._seen = scorer, probes, reading, 0
        # Keep scores up to twice the FAR, since the rule "nearest" and resamples read past it.
        self._keep = int(2 * max(reading.fars) * distractors * len(probes.mu)) + 1000
        self._best = torch.full((len(probes.mu),), -math.inf, dtype=torch.float64)
        self._scores, self._owners = self._best[:0], torch.zeros(0, dtype=torch.long)
        self._lowest_kept = -math.inf

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self), _scorer=None)  # A user's scorer may not be picklable.

    def add(self, distractors: FaceEmbedding) -> None:
        for part in growing_slices(len(distractors.mu), self._seen):
            floor = self._best.clamp(max=self._lowest_kept)
            self._take(list(self._scorer.above(self._probes, distractors.select(part), floor)))
        self._seen += len(distractors.mu)

    def _take(self, found: list[tuple[Tensor, Tensor]]) -> None:
        owners, scores = map(torch.cat, zip((self._owners, self._scores), *found, strict=True))
        self._best.scatter_reduce_(0, owners, scores, "amax")
        if len(scores) > self._keep:
            scores, highest = scores.topk(self._keep, sorted=False)
            owners, self._lowest_kept = owners[highest], float(scores.min())
        self._owners, self._scores = owners, scores

    def merge(self, other: "DistractorScan") -> None:
        """Take in another process's scan, of other distractors."""
        self._best, self._seen = self._best.maximum(other._best), self._seen + other._seen
        self._take([(other._owners, other._scores)])

    def measure(self, people: np.ndarray) -> Measured:
        """Measure rank 1 and the TAR over every ordered pair of one person's probes."""
        first, second = np.nonzero((people[:, None] == people) & ~np.eye(len(people), dtype=bool))
        if not len(first) or not self._seen:
            raise InputError(
                f"There are {len(first)} same-person pairs of probes and {self._seen} distractors. "
                "Give some person two probes, and at least one distractor."
            )
        genuine = self._scorer.pairs(Pairs(first, second, first >= 0), self._probes)
        hits = genuine >= self._best.numpy()[first]
        scores = np.r_[genuine, self._scores.numpy()]
        same, owners = np.arange(len(scores)) < len(first), np.r_[first, self._owners.numpy()]
        figures = dict(
            probes=len(people),
            distractors=self._seen,
            same_pairs=len(first),
            rank={"1": float(hits.mean())},
            **read_roc(Roc(scores, same, len(people) * self._seen), self._reading),
        )
        weighted, draws = WeightedPairs(scores, same, people[owners], None), []
        for counts in person_counts(int(people.max()) + 1, self._reading.resamples):
            curve = weighted.curve(*weighted.weights(counts), counts[people].sum() * self._seen)
            tars = resampled_tars(curve, figures, self._reading)
            draws.append(dict(rank={"1": share(hits, counts[people[first]])}, tar_at_far=tars))
        return Measured(figures, draws)
