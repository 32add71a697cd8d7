"""How one threshold and one κ floor fall on different groups of people."""

from typing import Any

import numpy as np

from mmhyperface.evaluation.stats.bootstrap import Measured, Rate, Scored, person_counts
from mmhyperface.evaluation.stats.rejection import accepted_images
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import paired_images


def compare_groups(
    scored: Scored,
    group_of: np.ndarray,
    kappa: np.ndarray | None,
    far: float | None,
    reject: float,
    resamples: int,
) -> dict[str, Any]:
    """Measure each group at a threshold and a κ floor that are set on everybody together.

    A same-person pair counts for the groups of its images. A different-person pair counts for a
    group if both images are in it, since that is where look-alikes are; ``all`` has every pair.
    The threshold is at ``far``, or at the EER if that is ``None`` or cannot be measured. The floor
    leaves the share ``reject`` of all images under it.
    """
    pairs, scores, people = scored
    threshold, far = Roc(scores, pairs.same).working_threshold(far)
    images, population = paired_images(pairs), scored.population
    wrong = (scores > threshold) != pairs.same
    accepted = (
        np.ones(len(people), bool) if kappa is None else accepted_images(pairs, kappa, reject)
    )
    kept = accepted[pairs.first] & accepted[pairs.second]

    def measure(inside: np.ndarray) -> dict[str, Any]:
        own, sides = images[inside[images]], (inside[pairs.first], inside[pairs.second])
        genuine, impostor = pairs.same & (sides[0] | sides[1]), ~pairs.same & sides[0] & sides[1]
        figures: dict[str, Any] = dict(
            images=len(own),
            people=len(np.unique(people[own])),
            same_pairs=int(genuine.sum()),
            different_pairs=int(impostor.sum()),
        )
        kinds, rates = dict(frr=genuine, far=impostor), {}
        if kappa is not None:
            figures["median_kappa"] = float(np.median(kappa[own]))
            rates["rejected"] = Rate(~accepted[own], [people[own]], population)
            kinds.update(frr_after_rejection=genuine & kept, far_after_rejection=impostor & kept)
        for name, kind in kinds.items():
            ends = (pairs.first, pairs.second)[: 1 + name.startswith("far")]
            rates[name] = Rate(wrong[kind], [people[end[kind]] for end in ends], population)
        for name, rate in rates.items():
            figures[name] = value if np.isfinite(value := rate(np.ones(population))) else None
        resampled = person_counts(population, resamples)
        draws = [{name: rate(counts) for name, rate in rates.items()} for counts in resampled]
        return Measured(figures, draws).result()

    left = images[accepted[images]]
    return dict(
        threshold=threshold,
        set_at_far=far,
        kappa_floor=None if kappa is None or not len(left) else float(kappa[left].min()),
        all=measure(np.ones(len(people), dtype=bool)),
        by_group={str(name): measure(group_of == name) for name in np.unique(group_of[images])},
    )
