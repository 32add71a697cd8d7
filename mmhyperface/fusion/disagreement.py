"""What an ensemble's members disagree on, face by face."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmhyperface import vmf
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.fusion.rules import stacked
from mmhyperface.structures.embedding import FaceEmbedding

COLUMNS = "kappa", "norm", "aleatoric", "epistemic", "total", "pairwise_kl", "pairwise_degrees"


def member_uncertainty(
    members: Sequence[FaceEmbedding], fused: FaceEmbedding, samples: int
) -> dict[str, np.ndarray]:
    """Return ``COLUMNS`` for a batch; ``kappa`` is the ensemble's, raw."""
    mu, kappa = stacked(members)
    angles = degrees_between(mu[:, :, None], mu[:, None]).sum(dim=(1, 2))
    columns: dict[str, Any] = dict(
        vmf.decompose(mu, kappa, samples)._asdict(),
        kappa=fused.kappa,
        norm=fused.norm,
        pairwise_degrees=angles / (len(members) * (len(members) - 1)),
    )
    return {key: columns[key].cpu().numpy() for key in COLUMNS}
