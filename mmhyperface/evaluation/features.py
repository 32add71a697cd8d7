"""What is compared: the settings of a benchmark run, and the vectors that they select."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import LEVEL, RESAMPLES
from mmhyperface.evaluation.stats.summary import FARS, Reading
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import SCORERS, Choice, chosen, stored_scorer
from mmhyperface.structures.embedding import FaceEmbedding

_CHOICES = dict(
    mirror=("fused", "add", "none"),
    pooling=("mean", "fusion", None),
    reduce=("sum", "mean"),
    far_rule=("below", "nearest"),
)


def scorer_of(embeddings: Embeddings, choice: Choice | None = None) -> Scorer:
    """Return the scorer that is asked for, or else the one that some embeddings name or allow."""
    usual = "mls" if "kappa" in embeddings else "cosine"
    return chosen(stored_scorer(embeddings.scoring(), usual), choice)


def similarities_of(embeddings: Embeddings, *more: Choice) -> dict[str, Choice]:
    """By name: the package's scorers that some embeddings allow, their own, and any ``more``."""
    names = [name for name, kind in SCORERS.items() if kind.needs in embeddings]
    names = [name for name in names if name != "llr" or embeddings.scoring().get("ratio")]
    scorers = (scorer_of(embeddings, choice) for choice in (*names, None, *more))
    return {scorer.name: scorer.config for scorer in scorers}


@dataclass(frozen=True)
class Settings:
    """How to score.

    Attributes:
        similarity: A scorer; by default the embeddings' own, or else MLS, given a κ, or the cosine.
        mirror: ``"fused"`` takes μ as it was embedded; ``"add"`` adds the raw embeddings of
            image and mirror, as insightface does; ``"none"`` takes the image's alone.
        use_norm: In a template, an image counts by its embedding's norm.
        pooling: A template's direction is its images' ``"mean"`` or their ``"fusion"``, which
            weighs them by κ. By default the cosine takes the mean, and other scorers the fusion.
        reduce: A template's κ is the ``"sum"`` or the ``"mean"`` over its media.
        fars: Where to read the TAR; by default every power of ten down to 1e-6.
        far_rule: The highest FAR not above the target, ``"below"``, or insightface's
            ``"nearest"``.
        resamples: Of people, for the intervals; 0 for none.
        grid: For the accuracy by cosine, try only insightface's 400 thresholds.
    """

    similarity: Any = None
    mirror: str = "fused"
    use_norm: bool = False
    pooling: str | None = None
    reduce: str = "sum"
    fars: Sequence[float] | None = None
    far_rule: str = "below"
    resamples: int = RESAMPLES
    grid: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {choices}, not {value!r}.")
        if not all(0 < far < 1 for far in self.fars or ()) or self.resamples < 0:
            raise InputError(
                f"FARs must lie between 0 and 1, and resamples be 0 or more, not {self.fars} and "
                f"{self.resamples}."
            )


def _lengths(block: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", block, block))


class Features:
    """Each image's values, as some settings select them. The embeddings must hold enough for that.

    Attributes:
        settings: With the defaults filled in that depend on the embeddings.
    """

    def __init__(self, embeddings: Embeddings, settings: Settings) -> None:
        embeddings.require_one_face_a_photo()
        scorer, has_kappa = scorer_of(embeddings, settings.similarity), "kappa" in embeddings
        mirror, pooling = settings.mirror, settings.pooling
        pooling = pooling or ("fusion" if has_kappa and scorer.name != "cosine" else "mean")
        self.embeddings, self.scorer = embeddings, scorer
        self.settings = replace(settings, similarity=scorer.config, pooling=pooling)
        self._flip = bool(embeddings.get("flip")) if "flip" in embeddings else None
        if not has_kappa and (scorer.needs == "kappa" or pooling == "fusion"):
            raise InputError(
                f"{embeddings.source} has no kappa, which MLS and fusion need. Use --similarity "
                "cosine with the mean, or embed with a model from 'mmhyperface fit-kappa'."
            )
        if scorer.needs not in embeddings:
            raise InputError(
                f"{embeddings.source} has no {scorer.needs}, which the similarity {scorer.name!r} "
                "needs. Use --similarity cosine."
            )
        if scorer.needs == "precision" and mirror != "fused":
            raise InputError(
                "The similarity 'pfe' takes embeddings as they were fused. Drop --mirror."
            )
        if settings.use_norm and pooling == "fusion":
            raise InputError("Fusion weighs images by κ, not by norm. Pool by the mean instead.")
        raw = mirror == "add" or (mirror == "none" and self._flip is not False)
        if raw and not ("raw_image" in embeddings and "raw_mirror" in embeddings):
            raise InputError(
                f"{embeddings.source} does not hold image and mirror apart, which the mirror "
                f"setting {mirror!r} needs. Embed again with --keep-raw."
            )
        fars = FARS if settings.fars is None else settings.fars
        grid = settings.grid and scorer.name == "cosine"
        self.reading = Reading(fars, settings.far_rule, settings.resamples, grid)

    def result(self, figures: dict[str, Any], **more: Any) -> dict[str, Any]:
        """Return figures together with everything that decided them."""
        space = self.embeddings.get("space_id")
        settings = dict(
            embeddings=str(self.embeddings.source),
            space_id=None if space is None else str(space),
            flip=self._flip,
            **{key: getattr(self.settings, key) for key in ("mirror", "far_rule", "resamples")},
            interval_level=LEVEL,
        )
        return dict(similarity=self.scorer.name, **figures, settings=dict(settings, **more))

    def _vectors(self, use_norm: bool) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks with their rows: unit vectors, or as long as their embeddings were."""
        embeddings, mirror, norms, start = self.embeddings, self.settings.mirror, None, 0
        blocks: Iterator[np.ndarray] = embeddings.vectors("mu")
        if mirror == "add":
            blocks = map(np.add, embeddings.vectors("raw_image"), embeddings.vectors("raw_mirror"))
        elif mirror == "none" and "raw_image" in embeddings:
            blocks = embeddings.vectors("raw_image")
        elif use_norm and "norm" in embeddings:
            norms = embeddings.numbers("norm")
        for block in blocks:
            rows, start = slice(start, start + len(block)), start + len(block)
            if norms is not None:
                block = block * (norms[rows] / _lengths(block)).astype(block.dtype)[:, None]
            yield rows, block if use_norm else block / _lengths(block)[:, None]

    @cached_property
    def mu(self) -> np.ndarray:
        """Unit vectors, ``(n, d)``."""
        mu = np.empty(0)
        for rows, block in self._vectors(use_norm=False):
            mu = mu if rows.start else np.empty((len(self.embeddings), block.shape[1]), block.dtype)
            mu[rows] = block
        return mu

    @cached_property
    def kappa(self) -> np.ndarray | None:
        """Tempered κ, ``(n,)``, if there is one."""
        alone = self.settings.mirror == "none" and "kappa_image" in self.embeddings
        key = "kappa_image" if alone else "kappa"
        return self.embeddings.numbers(key) if key in self.embeddings else None

    @cached_property
    def norm(self) -> np.ndarray | None:
        """The embeddings' lengths, ``(n,)``; ``None`` if the file has only unit vectors."""
        if self.settings.mirror == "fused" and "norm" in self.embeddings:
            return self.embeddings.numbers("norm")
        norms = np.concatenate([_lengths(block) for _, block in self._vectors(use_norm=True)])
        return None if np.abs(norms - 1).max() < 1e-2 else norms

    @cached_property
    def _raw_kappa(self) -> np.ndarray | None:
        """Raw κ. For MLS it is ``kappa`` untempered, so that MLS reads the stored value."""
        if (
            self.settings.mirror != "none"
            and self.scorer.name != "mls"
            and "kappa_raw" in self.embeddings
        ):
            return self.embeddings.numbers("kappa_raw")
        return None if self.kappa is None else self.scorer.tempering.raw(self.kappa)

    @cached_property
    def precision(self) -> np.ndarray | None:
        """PFE-G's, ``(n, d)``."""
        there = "precision" in self.embeddings
        return np.concatenate([*self.embeddings.vectors("precision")]) if there else None

    def confidences(self) -> dict[str, np.ndarray]:
        """Return κ, PFE-G's mean precision and the norm, as far as the embeddings have them."""
        pfe = None if self.precision is None else self.precision.mean(axis=1)
        found = dict(kappa=self.kappa, pfe=pfe, norm=self.norm)
        return {name: values for name, values in found.items() if values is not None}

    def compare(self, pairs: Pairs) -> np.ndarray:
        """Score pairs of the images, ``(p,)``."""
        spread = self.precision if self.scorer.needs == "precision" else self._raw_kappa
        return self.scorer.pairs(pairs, FaceEmbedding(self.mu, spread))

    def _kappa_to_pool(self) -> np.ndarray | None:
        if self.scorer.needs == "precision":
            raise InputError(
                "The similarity 'pfe' scores only pairs of images. Use the cosine here."
            )
        unread = self.scorer.name == "cosine" and self.settings.pooling == "mean"
        return None if unread else self._raw_kappa

    def vectors(self) -> FaceEmbedding:
        """All faces to pool or to search, with a κ only where the settings read one."""
        return FaceEmbedding(self.mu, self._kappa_to_pool())

    def blocks(self) -> Iterator[tuple[slice, FaceEmbedding]]:
        """The same in blocks, with their rows, and with ``use_norm`` at their own lengths."""
        kappa = self._kappa_to_pool()
        for rows, mu in self._vectors(self.settings.use_norm):
            yield rows, FaceEmbedding(mu, None if kappa is None else kappa[rows])
