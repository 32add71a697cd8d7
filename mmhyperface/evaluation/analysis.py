"""What confidence does for scored pairs of images: rejection, discarding, and figures by group."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError
from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.stats.bootstrap import Scored
from mmhyperface.evaluation.stats.discard import error_against_discard
from mmhyperface.evaluation.stats.groups import compare_groups
from mmhyperface.evaluation.stats.rejection import rejection_curves
from mmhyperface.io.columns import read_groups, read_score_columns
from mmhyperface.people.pairs import paired_images


@dataclass(frozen=True)
class Analysis:
    """Which analyses to add to a result.

    Attributes:
        rejection: Add the error against the share of images rejected.
        outside_scores: One file or several, with other confidences of each image to rank by.
        groups: A file that puts images or people in groups.
        at_far: Set thresholds at this FAR rather than at the EER.
        reject_share: For groups, the share of all images that falls under the κ floor.
        edc: Add the error against discard. Any of the next three asks for it too.
        fmr: Where its threshold is set; by default 1e-3.
        limit: The share of pairs up to which its area is taken; by default 0.2.
        starting_error: Set its threshold at this error instead.
    """

    rejection: bool = False
    outside_scores: str | Path | Sequence[str | Path] | None = None
    groups: str | None = None
    at_far: float | None = None
    reject_share: float = 0.2
    edc: bool = False
    fmr: float | None = None
    limit: float | None = None
    starting_error: float | None = None

    def __post_init__(self) -> None:
        for name, value in self._discarding.items():
            if not (0 < value < 1 or (name == "limit" and value == 1)):
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must lie between 0 and 1, not {value}.")
        if self.fmr and self.starting_error:
            raise InputError("--fmr and --starting-error both set the threshold. Give one.")
        if not (0 <= self.reject_share < 1 and (self.at_far is None or 0 < self.at_far < 1)):
            raise InputError(
                f"The share to reject and the FAR must lie between 0 and 1, not "
                f"{self.reject_share} and {self.at_far}."
            )

    @property
    def _discarding(self) -> dict[str, Any]:
        given = dict(fmr=self.fmr, limit=self.limit, starting_error=self.starting_error)
        return {name: value for name, value in given.items() if value is not None}

    @property
    def _files(self) -> list[str]:
        given = self.outside_scores or []
        return [str(given)] if isinstance(given, str | Path) else [*map(str, given)]

    def __bool__(self) -> bool:
        return bool(self.rejection or self._files or self.groups or self.edc or self._discarding)

    def run(self, features: Features, scored: Scored) -> dict[str, Any]:
        """Return ``rejection``, ``edc`` and ``groups``, as far as they were asked for."""
        found, resamples, names = {}, features.settings.resamples, features.embeddings.names
        if self.groups:
            group_of = read_groups(self.groups, names, features.embeddings.labels)
            share = self.reject_share
            groups = compare_groups(scored, group_of, features.kappa, self.at_far, share, resamples)
            found["groups"] = dict(groups, file=self.groups, reject_share=share)
        discarding, files = self.edc or self._discarding, self._files
        if not (self.rejection or discarding or files):
            return found
        own, images = features.confidences(), paired_images(scored.pairs)
        outside = read_score_columns(files, names, images, {*own, "random", "oracle"})
        if discarding and not own | outside:
            raise InputError(
                f"{features.embeddings.source} has no kappa and no norm to discard by. Give "
                "--outside-scores."
            )
        if discarding:
            found["edc"] = error_against_discard(
                scored, own | outside, resamples=resamples, **self._discarding
            )
        if self.rejection or not discarding:
            curves = rejection_curves(scored, own | outside, self.at_far, resamples)
            curves.update(pairs=len(scored.scores), outside_columns=[*outside])
            found["rejection"] = dict(curves, outside_scores=files[-1] if files else None)
        return found
