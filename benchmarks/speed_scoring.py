"""The rows of ``speed.py`` that work on embeddings."""

from functools import partial
from pathlib import Path

import incumbent
import numpy as np
import torch
from scale_scoring import DIM, draw_centers, draw_faces, drawn_scoring, ijb_layout
from scipy import special, stats
from timing import Row, Stage, sized
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.evaluation.stats.summary import FARS, Reading, read_roc
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.fusion.pooling import Templates, pool
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.structures.embedding import FaceEmbedding

MEMBERS, SAMPLES = 5, 100_000


def _kappas(count: int, seed: int = 0) -> np.ndarray:
    return 600 * np.random.default_rng(seed).lognormal(0, 0.35, count)


def our_normalizer(stage: Stage) -> None:
    kappa = torch.tensor(_kappas(sized(200_000)), device=stage.device, requires_grad=True)
    stage.repeat(lambda: torch.autograd.grad(vmf.log_normalizer(kappa, DIM).sum(), kappa))


def bessel_calls(stage: Stage) -> None:
    kappa = _kappas(sized(200_000))
    stage.repeat(lambda: [special.ive(order, kappa) for order in (DIM / 2 - 1, DIM / 2)])


def _write_ijb(folder: Path) -> None:
    person, template, first, second = ijb_layout()
    faces = draw_faces(draw_centers(person.max() + 1)[person[template]], np.random.default_rng(1))
    pairs = dict(first=first, second=second, same=person[first] == person[second])
    medium = np.arange(len(template)) // 4
    np.savez(folder / "ijb.npz", **faces, **pairs, template=template, medium=medium)  # type: ignore[arg-type]


def our_ijb(name: str, stage: Stage) -> None:
    data = dict(np.load(stage.folder / "ijb.npz"))
    scorer, fusion = build_scorer(name, drawn_scoring()), name != "cosine"
    faces = FaceEmbedding(data["mu"], data["kappa"] if fusion else None)
    pairs, template = Pairs(data["first"], data["second"], data["same"]), data["template"]
    while True:
        layout = Templates(np.unique(template), np.arange(len(template)), template, data["medium"])
        scores = scorer.pairs(pairs, pool(layout, [faces], fusion=fusion))
        read_roc(Roc(scores, pairs.same), Reading(far_rule="nearest"))
        stage.lap()


def their_ijb(stage: Stage) -> None:
    data = dict(np.load(stage.folder / "ijb.npz"))
    columns = [data[key] for key in ("mu", "template", "medium", "first", "second")]
    stage.repeat(
        lambda: incumbent.nearest_tars(incumbent.template_scores(*columns), data["same"], FARS)
    )


def _unit_faces(count: int, device: str) -> tuple[Tensor, Tensor]:
    mu = normalize(torch.from_numpy(draw_centers(count, count)))
    return mu.to(device), torch.from_numpy(_kappas(count, count)).float().to(device)


def mls_search(stage: Stage) -> None:
    queries, gallery = (
        _unit_faces(count, stage.device) for count in (sized(1000), sized(200_000, 10))
    )
    stage.repeat(lambda: vmf.topk(*queries, *gallery, 10))


def cosine_search(stage: Stage) -> None:
    queries, gallery = (
        _unit_faces(count, stage.device)[0] for count in (sized(1000), sized(200_000, 10))
    )
    stage.repeat(lambda: (queries @ gallery.T).topk(10))


def _members() -> tuple[np.ndarray, np.ndarray]:
    """About 16° apart, as the paper's are."""
    mu = draw_centers(1).astype(float) + 0.2 * draw_centers(MEMBERS, 1)
    return mu / np.linalg.norm(mu, axis=1, keepdims=True), _kappas(MEMBERS)


def our_decomposition(stage: Stage) -> None:
    mu, kappa = (torch.from_numpy(part).to(stage.device) for part in _members())
    stage.repeat(lambda: vmf.decompose(mu, kappa, sized(SAMPLES, 100)))


def sampled_entropy(stage: Stage) -> None:
    members = [stats.vonmises_fisher(*member) for member in zip(*_members(), strict=True)]
    while True:
        for member in members:
            samples = member.rvs(sized(SAMPLES, 100) // MEMBERS)
            special.logsumexp([other.logpdf(samples) for other in members], axis=0).mean()
        stage.lap()


ROWS = {
    "normaliser": Row(
        "Normaliser and gradient, 200,000 values in float64, one thread",
        dict(ours=our_normalizer),
        {"two calls of ive": bessel_calls},
        threads=1,
        on_gpu=False,
    ),
    "ijb": Row(
        "IJB-C's size: pooling, scoring and ROC, from memory",
        {name: partial(our_ijb, name) for name in ("cosine", "mls", "llr")},
        {"plain loops": their_ijb},
        _write_ijb,
        on_gpu=False,
    ),
    "search": Row(
        "Exact top 10, 1,000 × 200,000",
        dict(MLS=mls_search),
        dict(cosine=cosine_search),
    ),
    "decompose": Row(
        f"Uncertainty of {MEMBERS} members, {SAMPLES:,} samples",
        dict(ours=our_decomposition),
        {"sampling with SciPy": sampled_entropy},
        on_gpu=False,
    ),
}
