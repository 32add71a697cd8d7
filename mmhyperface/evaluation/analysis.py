"""What confidence does for scored pairs of images: rejection curves, and figures by group."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.features import Features
from mmhyperface.evaluation.stats.groups import compare_groups
from mmhyperface.evaluation.stats.pairs import Pairs, paired_images
from mmhyperface.evaluation.stats.rejection import rejection_curves
from mmhyperface.io.columns import read_groups, read_scores


@dataclass(frozen=True)
class Analysis:
    """Which analyses to add to a result.

    Attributes:
        rejection: Add the error against the share of images rejected.
        outside_scores: A file with another confidence for each image, to rank by as well.
        groups: A file that puts images or people in groups.
        at_far: Set thresholds at this FAR rather than at the EER.
        reject_share: For groups, the share of all images that falls under the κ floor.
    """

    rejection: bool = False
    outside_scores: str | None = None
    groups: str | None = None
    at_far: float | None = None
    reject_share: float = 0.2

    def __post_init__(self) -> None:
        if not (0 <= self.reject_share < 1 and (self.at_far is None or 0 < self.at_far < 1)):
            raise InputError(
                f"The share to reject and the FAR must lie between 0 and 1, not "
                f"{self.reject_share} and {self.at_far}."
            )

    def __bool__(self) -> bool:
        return bool(self.rejection or self.outside_scores or self.groups)

    def run(
        self,
        features: Features,
        pairs: Pairs,
        scores: np.ndarray,
        people: np.ndarray,
    ) -> dict[str, Any]:
        """Return ``rejection`` and ``groups``, as far as they were asked for."""
        found, settings, names = {}, features.settings, features.embeddings.names
        if self.groups:
            group_of = read_groups(self.groups, names)
            found["groups"] = compare_groups(
                pairs,
                scores,
                group_of,
                people,
                features.kappa,
                self.at_far,
                self.reject_share,
                settings.resamples,
            )
            found["groups"].update(file=self.groups, reject_share=self.reject_share)
        if self.rejection or self.outside_scores:
            confidences = features.confidences()
            if self.outside_scores:
                confidences["outside"] = read_scores(
                    self.outside_scores, names, paired_images(pairs)
                )
            found["rejection"] = rejection_curves(
                pairs, scores, confidences, people, self.at_far, settings.resamples
            )
            found["rejection"].update(pairs=len(scores), outside_scores=self.outside_scores)
        return found
