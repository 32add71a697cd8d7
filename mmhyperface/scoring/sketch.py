"""Entries that stay in memory for many searches. In float16, a search reads half of the bytes."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch

from mmhyperface.scoring.scan import Groups, Scan
from mmhyperface.scoring.scorers import LikelihoodRatio
from mmhyperface.structures.embedding import FaceEmbedding

_BLOCKS_A_RUN = 16
_ROUNDING = 3.1 * 2.0**-11
"""The most that a cosine is off once it and its two unit vectors have been rounded to float16."""


class Sketch:
    """Finds a few entries among which a query's best by the likelihood ratio are sure to be."""

    def __init__(
        self, scorer: LikelihoodRatio, blocks: Iterable[FaceEmbedding], device: Any
    ) -> None:
        self.scorer, self._device, self._runs = scorer, device, []
        parts = scorer.groups(blocks, device, torch.half)
        while some := list(islice(parts, _BLOCKS_A_RUN)):
            # Joined by NumPy, which asks for huge pages. They are faster to fill and to read.
            columns = (np.concatenate([own.cpu() for own in c]) for c in zip(*some, strict=True))
            self._runs.append(Groups(*(torch.from_numpy(own).to(device) for own in columns)))

    def shortlist(self, queries: FaceEmbedding, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's entries, padded with -1; and mark those with too many near ties."""
        sides = self.scorer._side(queries, self._device)
        found = Scan(self.scorer.numbers, *sides, k, _ROUNDING, spare=3 * k + 30)
        for run in self._runs:
            found.add(run)
        possible = found.scores > found.floor()
        return found.entries.where(possible, -1).cpu().numpy(), possible[:, -1].cpu().numpy()
