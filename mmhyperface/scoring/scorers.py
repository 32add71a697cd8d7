"""The scorers that come with the package, and finding any scorer by its name."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.cosines import pair_cosines, unit_rows
from mmhyperface.scoring.ratio import Ratio
from mmhyperface.scoring.scan import Groups, Scan
from mmhyperface.scoring.scorer import Scorer, Tempering
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.vmf._functional import fused_log_c, likelihood_of_cosine
from mmhyperface.vmf._search import TopK, candidates

Choice = str | Mapping[str, Any]
"""A scorer or a fusion rule, by its name or by its config."""
_SCORES_AT_ONCE = 1 << 15
_QUERIES_AT_ONCE = 256
_CORRECTED_AT_ONCE = 256  # They stay in the processor's cache through all the steps.


class Cosine(Scorer):
    """The cosine between two directions."""

    _makes_vectors = False

    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        return torch.einsum("...d,...d->...", mu_a, mu_b)

    def pairs(self, pairs: Pairs, faces: FaceEmbedding) -> np.ndarray:
        return pair_cosines(pairs, faces.mu)

    def above(
        self, queries: FaceEmbedding, entries: FaceEmbedding, floor: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        mu, others = (unit_rows(own.mu, np.float32) for own in (queries, entries))
        for own in torch.arange(len(mu)).split(_QUERIES_AT_ONCE):
            cosine = mu[own] @ others.T
            rows, columns = (cosine >= floor[own, None].float()).nonzero().T
            yield own[rows], cosine[rows, columns].double()


class MLS(Scorer):
    """The mutual likelihood of two von Mises-Fisher distributions, by tempered κ."""

    needs, _makes_vectors = "kappa", False

    def _tempered(self, faces: FaceEmbedding) -> Tensor:
        return torch.from_numpy(self.tempering(np.asarray(self._spread(faces), np.float64)))

    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        return vmf.mutual_likelihood(mu_a, self.tempering(kappa_a), mu_b, self.tempering(kappa_b))

    def by_cosine(self, cosines: Tensor, kappa_a: Tensor, kappa_b: Tensor, dim: int) -> Tensor:
        return likelihood_of_cosine(cosines, self.tempering(kappa_a), self.tempering(kappa_b), dim)

    def pairs(self, pairs: Pairs, faces: FaceEmbedding) -> np.ndarray:
        kappa, dim = self._tempered(faces), faces.mu.shape[1]
        log_c = vmf.log_normalizer(kappa, dim)
        columns = (pairs.first, pairs.second, pair_cosines(pairs, faces.mu))
        runs = zip(*(torch.as_tensor(own).split(_SCORES_AT_ONCE) for own in columns), strict=True)
        parts = [log_c[a] + log_c[b] - fused_log_c(c, kappa[a], kappa[b], dim) for a, b, c in runs]
        return torch.cat(parts).numpy()

    def above(
        self, queries: FaceEmbedding, entries: FaceEmbedding, floor: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        a, b = ((unit_rows(own.mu, np.float32), self._tempered(own)) for own in (queries, entries))
        return ((rows, scores) for rows, _, scores in candidates(*a, *b, floor))

    def best(
        self, queries: FaceEmbedding, blocks: Iterable[FaceEmbedding], k: int, device: Any = "cpu"
    ) -> tuple[np.ndarray, np.ndarray]:
        found = TopK(torch.tensor(queries.mu).to(device), self._tempered(queries).to(device), k)
        for block in blocks:
            found.add(block.mu, self._tempered(block))
        return found.scores.cpu().numpy(), found.indices.cpu().numpy()


class LikelihoodRatio(Scorer):
    """The log likelihood ratio of one person to two, as it was fitted to the model's faces."""

    needs, _makes_vectors = "kappa", False

    @cached_property
    def numbers(self) -> Ratio:
        if self.ratio is None:
            raise InputError(
                "The similarity 'llr' is fitted to a model, and these faces' model has no fit. Run "
                "'mmhyperface calibrate' or 'fit-kappa' on it, and embed them with the result."
            )
        try:
            return Ratio.read(self.ratio)
        except (KeyError, TypeError, ValueError):
            raise InputError(
                "The stored scorer is damaged. Use another copy of its file."
            ) from None

    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        own = self.numbers.like(mu_a)
        cosines = torch.linalg.vecdot(own.corrected(mu_a, kappa_a), own.corrected(mu_b, kappa_b))
        return self.by_cosine(cosines, kappa_a, kappa_b, mu_a.shape[-1])

    def by_cosine(self, cosines: Tensor, kappa_a: Tensor, kappa_b: Tensor, dim: int) -> Tensor:
        own = self.numbers.like(cosines)
        a, b = own.shares(kappa_a.to(cosines)), own.shares(kappa_b.to(cosines))
        return (a @ own.slope * b).sum(dim=-1) * cosines + (a @ own.offset * b).sum(dim=-1)

    def _side(
        self, faces: FaceEmbedding, device: Any = "cpu", order: Any = None, dtype: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Corrected vectors and shares of the knots, in float32 unless the faces are finer."""
        kind = np.promote_types(faces.mu.dtype, np.float32)
        order = np.arange(len(faces.mu)) if order is None else order
        kappa = torch.from_numpy(np.asarray(self._spread(faces), kind)[order]).to(device)
        own, shares = self.numbers.like(kappa), self.numbers.shares(kappa)
        vectors = kappa.new_empty(len(order), faces.mu.shape[1], dtype=dtype)
        for start in range(0, len(order), _CORRECTED_AT_ONCE):
            rows = slice(start, start + _CORRECTED_AT_ONCE)
            mu = torch.from_numpy(faces.mu[order[rows]].astype(kind, copy=False)).to(device)
            vectors[rows] = own.correct_rows(mu, shares[rows])
        return vectors, shares

    def groups(
        self, blocks: Iterable[FaceEmbedding], device: Any, dtype: Any = None
    ) -> Iterator[Groups]:
        """Prepare entries for a ``Scan``, and number them through all the blocks."""
        seen = 0
        for block in (block for block in blocks if len(block.mu)):
            order = Groups.order(torch.tensor(self._spread(block)))
            vectors, shares = self._side(block, device, order.numpy(), dtype)
            yield Groups.of(vectors, shares, seen + order.to(device))
            seen += len(block.mu)

    def best(
        self, queries: FaceEmbedding, blocks: Iterable[FaceEmbedding], k: int, device: Any = "cpu"
    ) -> tuple[np.ndarray, np.ndarray]:
        found = Scan(self.numbers, *self._side(queries, device), k)
        for run in self.groups(blocks, device):
            found.add(run)
        return found.scores.double().cpu().numpy(), found.entries.cpu().numpy()

    def _table(self, mu_a: Tensor, shares_a: Tensor, mu_b: Tensor, shares_b: Tensor) -> Tensor:
        own, mu_a, shares_a = self.numbers.like(mu_b), mu_a.to(mu_b), shares_a.to(mu_b)
        scaled = (mu_a @ mu_b.T).mul_(shares_a @ own.slope @ shares_b.T)
        return scaled.addmm_(shares_a @ own.offset, shares_b.T)

    def vectors(self, faces: FaceEmbedding) -> np.ndarray:
        return self._side(faces)[0].numpy()

    def pairs(self, pairs: Pairs, faces: FaceEmbedding) -> np.ndarray:
        vectors, shares = (own.numpy() for own in self._side(faces))
        scores, knots = pair_cosines(pairs, vectors), shares.shape[1]
        # A face lies between two knots, so a pair needs two numbers of a row of each table.
        place = shares.astype(float) @ np.arange(knots)
        lower = place.astype(int).clip(max=knots - 2)
        rows = shares @ (self.numbers.slope + 1j * self.numbers.offset).numpy()
        starts, steps, beyond = rows[:, :-1].ravel(), np.diff(rows).ravel(), place - lower
        for start in range(0, len(scores), _SCORES_AT_ONCE):
            part = slice(start, start + _SCORES_AT_ONCE)
            first, second = pairs.first[part], pairs.second[part]
            cell = first * (knots - 1) + lower.take(second)
            line = starts.take(cell) + steps.take(cell) * beyond.take(second)
            scores[part] = line.real * scores[part] + line.imag
        return scores


def gaussian_likelihood(mu1: Tensor, precision1: Tensor, mu2: Tensor, precision2: Tensor) -> Tensor:
    """Return PFE's mutual likelihood score, without its constant ``−(d / 2) log 2π``."""
    variance = 1 / precision1 + 1 / precision2
    return -((mu1 - mu2).square() / variance + variance.log()).sum(dim=-1) / 2


class PFE(Scorer):
    """The mutual likelihood of PFE-G's diagonal Gaussians. It takes precisions in place of κ."""

    needs = "precision"

    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        return gaussian_likelihood(mu_a, kappa_a, mu_b, kappa_b)


SCORERS: dict[str, type[Scorer]] = dict(cosine=Cosine, mls=MLS, pfe=PFE, llr=LikelihoodRatio)


class _Registered(Scorer):
    """A user's module. It is built when it is first needed, as only that takes OpenMMLab."""

    @cached_property
    def module(self) -> nn.Module:
        from mmhyperface.parts import build_part, contracts, stored

        if not stored.is_model_part(self.name):
            raise InputError(
                f"There is no similarity {self.name!r}. Name one of {', '.join(SCORERS)}; or, if "
                "it is yours, import its module first (--custom-imports MODULE)."
            )
        stored.check_stored(self.config, "The scorer")
        module = build_part(self.config)
        contracts.require_forward(module, "scorer", "mu_a", "kappa_a", "mu_b", "kappa_b")
        return module.double().eval()

    @torch.no_grad()
    def forward(self, mu_a: Tensor, kappa_a: Tensor, mu_b: Tensor, kappa_b: Tensor) -> Tensor:
        from mmhyperface.parts.contracts import broken, require_shape

        scores = self.module.to(mu_a.device)(mu_a, kappa_a, mu_b, kappa_b)
        shape = np.broadcast_shapes(kappa_a.shape, kappa_b.shape)
        require_shape(self.module, "scorer", "one score a pair, by broadcasting,", scores, shape)
        if not scores.isfinite().all():
            lacking = "reads a κ, which these faces lack" * bool(kappa_a.isnan().any())
            raise broken(self.module, "scorer", lacking or "gave a score that is not finite")
        return scores.double()


def build_scorer(choice: Choice, fitted: Mapping[str, Any] | None = None) -> Scorer:
    """``fitted`` holds the model's ``tempering`` and its ``ratio``, where it has those."""
    tempering, ratio = ((fitted or {}).get(key) for key in ("tempering", "ratio"))
    config = dict(type=choice) if isinstance(choice, str) else dict(choice)
    if not isinstance(config.get("type"), str):
        raise InputError(f"A scorer is a name, or dict(type=NAME), not {choice!r}.")
    config["type"] = config["type"].removeprefix("mmhyperface.")
    return SCORERS.get(config["type"], _Registered)(config, Tempering(**tempering or {}), ratio)


def stored_scorer(entries: Mapping[str, Any], usual: str = "mls") -> Scorer:
    """Read what ``Scorer.stored`` wrote. Files of earlier formats name none, and mean ``usual``."""
    return build_scorer(entries.get("scorer", usual), entries)


def chosen(own: Scorer, choice: Choice | None) -> Scorer:
    """Return a model's ``own`` scorer or, if another is asked for, that one, checked at once."""
    if choice in (None, own.name, own.config):
        return own
    scorer = build_scorer(choice, own.fitted)  # type: ignore[arg-type]
    getattr(scorer, "module", None)
    return scorer
