"""What every scorer does, given only how it compares two faces."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.errors import InputError
from mmhyperface.people.pairs import Pairs
from mmhyperface.structures.embedding import FaceEmbedding

_NUMBERS_AT_ONCE = 1 << 22


class Tempering(NamedTuple):
    """Turns raw κ into the one that MLS reads and users see: ``scale · κ^power``."""

    scale: float = 1.0
    power: float = 1.0

    def __call__(self, kappa: Any) -> Any:
        return self.scale * kappa**self.power

    def raw(self, tempered: Any) -> Any:
        return (tempered / self.scale) ** (1 / self.power)


class Decision(NamedTuple):
    """A pair matches above ``threshold``, unless a tempered κ is under ``kappa_floor``."""

    threshold: float
    slope: float
    intercept: float
    kappa_floor: float | None

    def probability(self, score: Any) -> Any:
        """The chance of one person, if that was as likely as two before looking."""
        return np.exp(-np.logaddexp(0, -self.slope * score - self.intercept))

    def accepts(self, kappa: Any) -> Any:
        return self.kappa_floor is None or kappa >= self.kappa_floor


@dataclass(frozen=True)
class Scorer:
    """Turns two faces, with raw κ, into a number; higher means more alike.

    A subclass defines ``forward``, and may replace the other methods by faster ones.

    Attributes:
        config: What builds it, as plain data. Its ``type`` is its name.
        tempering: That of the model whose faces it scores.
        ratio: The likelihood ratio that was fitted to that model, if any, as plain data.
        decision: What ``calibrate`` fitted on its numbers.
        needs: The array of an embeddings file that it cannot do without.
    """

    config: dict[str, Any] = field(default_factory=dict)
    tempering: Tempering = Tempering()  # noqa: RUF009
    ratio: dict[str, Any] | None = field(default=None, repr=False)
    decision: Decision | None = None
    needs: ClassVar[str] = "mu"
    # Broadcasting in ``forward`` may make a vector for each score.
    _makes_vectors: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.config["type"]

    @property
    def threshold(self) -> float | None:
        """The calibrated one, if there is one."""
        return self.decision.threshold if self.decision else None

    @property
    def fitted(self) -> dict[str, Any]:
        """What was fitted to its model, and passes on to any other scorer of that model."""
        return dict(tempering=self.tempering._asdict(), ratio=self.ratio)

    def stored(self) -> dict[str, Any]:
        """Return the entries that a file keeps, and that ``stored_scorer`` reads."""
        return dict(scorer=self.config, **self.fitted)

    @cached_property
    def text(self) -> str:
        """The same as JSON."""
        return json.dumps(self.stored())

    def vectors(self, faces: FaceEmbedding) -> np.ndarray:
        """Return the vectors whose cosines it goes by, for an index or a grouping."""
        return faces.mu

    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        """Score unit vectors ``(..., d)`` with their raw κ ``(...)``. The two sides broadcast."""
        raise NotImplementedError

    def by_cosine(self, cosines: Tensor, kappa_a: Tensor, kappa_b: Tensor, dim: int) -> Tensor:
        """Score pairs by the cosines of their ``vectors``, as far as those and raw κ can tell."""
        return cosines

    def _spread(self, faces: FaceEmbedding) -> np.ndarray:
        """What ``forward`` gets beside μ. A κ that is missing is NaN, so its use is noticed."""
        given = {1: "kappa", 2: "precision"}.get(np.ndim(faces.kappa))
        if self.needs not in ("mu", given):
            raise InputError(
                f"The similarity {self.name!r} needs a {self.needs}, which these faces lack. Use "
                "the cosine, or a model that gives one."
            )
        fits = given == "kappa" or given == self.needs
        return faces.kappa if fits else np.full(len(faces.mu), np.nan)

    def _tensors(self, faces: FaceEmbedding, device: Any = "cpu") -> tuple[Tensor, Tensor]:
        mu, spread = (
            torch.from_numpy(np.array(own, np.float64)).to(device)
            for own in (faces.mu, self._spread(faces))
        )
        return normalize(mu, dim=-1), spread

    def pairs(self, pairs: Pairs, faces: FaceEmbedding) -> np.ndarray:
        """Score listed pairs of some faces, ``(p,)``."""
        scores, step = np.empty(len(pairs.same)), _NUMBERS_AT_ONCE // 8 // faces.mu.shape[1]
        for part in (slice(start, start + step) for start in range(0, len(scores), step)):
            a, b = (self._tensors(faces.select(own[part])) for own in (pairs.first, pairs.second))
            scores[part] = self.forward(*a, *b).numpy()
        return scores

    def _side(self, faces: FaceEmbedding, device: Any) -> tuple[Tensor, Tensor]:
        """What ``_table`` needs of each face."""
        return self._tensors(faces, device)

    def _table(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        return self.forward(mu_a[:, None], kappa_a[:, None], mu_b[None], kappa_b[None])

    def _tables(
        self, queries: FaceEmbedding, entries: FaceEmbedding, device: Any = "cpu"
    ) -> Iterator[tuple[slice, slice, Tensor]]:
        """Yield every query's score with every entry, in blocks, with their rows and columns."""
        (mu, spread), dim = self._side(queries, device), queries.mu.shape[1]
        room = _NUMBERS_AT_ONCE // (dim if self._makes_vectors else 8)
        height = max(1, min(len(mu), math.isqrt(room)))
        width = min(room // height, _NUMBERS_AT_ONCE // dim)
        for columns in (slice(left, left + width) for left in range(0, len(entries.mu), width)):
            others = self._side(entries.select(columns), device)
            for rows in (slice(top, top + height) for top in range(0, len(mu), height)):
                yield rows, columns, self._table(mu[rows], spread[rows], *others)

    def matrix(self, mu_a: Any, kappa_a: Any, mu_b: Any, kappa_b: Any) -> np.ndarray:
        """Score ``(n, d)`` and ``(n,)`` against ``(m, d)`` and ``(m,)``, as ``(n, m)``.

        They are NumPy arrays, with raw κ. From a model without a κ, give ``None``.
        """
        sides = FaceEmbedding(mu_a, kappa_a), FaceEmbedding(mu_b, kappa_b)
        a, b = (side.map(lambda own: np.asarray(own, float)) for side in sides)
        sized = all(own.kappa is None or own.kappa.shape[:1] == own.mu.shape[:1] for own in (a, b))
        if not (sized and a.mu.ndim == 2 and a.mu.shape[1:] == b.mu.shape[1:]):
            shapes = [np.shape(own) for own in (mu_a, kappa_a, mu_b, kappa_b)]
            raise InputError(f"matrix takes (n, d), (n,), (m, d) and (m,), not {shapes}.")
        scores = np.empty((len(a.mu), len(b.mu)))
        for rows, columns, table in self._tables(a, b):
            scores[rows, columns] = table.numpy()
        return scores

    def above(
        self, queries: FaceEmbedding, entries: FaceEmbedding, floor: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the scores that reach their query's ``floor``: the queries, and the scores."""
        for rows, _, table in self._tables(queries, entries):
            row, column = (table >= floor[rows, None]).nonzero().T
            yield rows.start + row, table[row, column].double()

    def best(
        self, queries: FaceEmbedding, blocks: Iterable[FaceEmbedding], k: int, device: Any = "cpu"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's ``k`` best scores, falling, and their entries: both ``(n, k)``.

        The entries come in blocks, and are at least ``k``.
        """
        scores = torch.full((len(queries.mu), k), -math.inf, dtype=torch.float64, device=device)
        entries, seen = torch.full_like(scores, -1, dtype=torch.long), 0
        for block in blocks:
            for rows, columns, table in self._tables(queries, block, device):
                scores[rows], kept = torch.cat([scores[rows], table], dim=1).topk(k)
                earlier = entries[rows].gather(1, kept.clamp(max=k - 1))
                entries[rows] = torch.where(kept < k, earlier, seen + columns.start + kept - k)
            seen += len(block.mu)
        return scores.cpu().numpy(), entries.cpu().numpy()
