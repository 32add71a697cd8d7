"""From finished models to one ensemble: a κ for each, one space, and weights."""

import warnings
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dist import is_main_process
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.compat.distributed import agreed, meet
from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.fusion.rotation import check_points, degrees_between, procrustes
from mmhyperface.fusion.weighting import best_weights, contributions
from mmhyperface.inference.embedding import image_batches, nothing_read
from mmhyperface.inference.views import CLEAN, embed_shown, shown
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.kappa import heads
from mmhyperface.kappa.fitting import add_head, fit_head
from mmhyperface.kappa.targets import find_targets
from mmhyperface.kappa.views import stored_views
from mmhyperface.models.base import evaluating
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.families.onnx import tapped
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import save_recognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.people.splitting import found_people, labelled_people, sample_runs
from mmhyperface.progress import say
from mmhyperface.scoring.fitting import fit_scoring
from mmhyperface.structures.embedding import FaceEmbedding

MOST_IMAGES = 10_000
_PROBE_IMAGES = 32
_DUPLICATE = 0.99
"""The correlation of two models' cosines. Four published ones reach 0.7, an int8 copy 0.995."""


class Seen(NamedTuple):
    """What the members made of some faces while they were joined, which saves running them again.

    Attributes:
        indices: The images, rising.
        faces: ``(images, views, members, …)``: each image, its mirror and a damaged copy.
    """

    indices: np.ndarray
    faces: FaceEmbedding

    def members(self, views: Any, rows: Any = slice(None)) -> list[FaceEmbedding]:
        """Return each member's embeddings of one view, or of a list of views."""
        chosen = self.faces.map(lambda own: own[:, views][rows].movedim(np.ndim(views) + 1, 0))
        return [chosen.select(number) for number in range(len(chosen.mu))]


def check_members(teacher: BEATeacher, faces: FaceSet, count: int) -> None:
    """Stop in seconds if ``count`` faces cannot align them, or one is collapsed or a duplicate."""
    members = teacher.members
    if teacher.unaligned:
        check_points(count, "faces", max(members[number].dim for number in teacher.unaligned))
    if teacher.val is not None:
        labelled_people(teacher.val)
    probe = spread(len(faces), _PROBE_IMAGES)
    if not (read := list(image_batches(faces, probe, "Checking", len(probe)))):
        raise nothing_read(faces)
    images, cosines = read[0][1].to(teacher.device), []
    for member in members:
        with warnings.catch_warnings(), evaluating(member):
            warnings.simplefilter("error", InputWarning)
            try:
                member.notice_collapse(images)
            except InputWarning as collapse:
                raise InputError(str(collapse)) from None
            mu = member.embed_once(images).mu
        if not mu.isfinite().all():
            raise InputError(f"The embeddings of {member.source} are not finite. Leave it out.")
        cosines.append(torch.pdist(mu.cpu()).square())
    for a, b in combinations(range(len(members)), 2):
        if torch.corrcoef(torch.stack([cosines[a], cosines[b]]))[0, 1] > _DUPLICATE:
            raise InputError(
                f"{teacher.names[b]} is a duplicate of {teacher.names[a]}: they give faces the "
                "same scores. Leave one out."
            )


def _viewed(member: Recognizer, dim: int, faces: FaceSet, indices: Any, scratch: Path) -> Any:
    """Fit a κ for a space of ``dim`` if there is none. Return the views, and their indices."""
    if new := not member.has_kappa:
        add_head(member, dict(type="PooledRvMFHead", dim=dim))
    kept = member.kappa_head.statistics if new else None
    with stored_views(member, faces, indices, scratch, kept) as views:
        if not is_main_process():
            return None
        if new:
            fit_head(member, views, find_targets("clusters", views, member, faces))
            kappa = heads.predict(member.kappa_head, views, np.arange(len(views)))
        else:
            kappa = views.gather(lambda block: block.features)
        return views.gather(lambda block: block.mu), kappa, views.indices


def _weigh(
    ensemble: FaceEnsemble, mu: Tensor, kappa: Tensor, val: FaceSet | None, measure: bool
) -> dict[str, Any]:
    """Set the weights and the scorer. ``mu`` is ``(images, 2 shown views, members, d)``."""
    if val is None:
        middles = kappa[:, 0].median(dim=0).values
        levelled = kappa[:, 0] * middles.mean() / middles
        people = found_people(*ensemble.apply_rule(mu[:, 0], levelled))
        mu, kappa = mu[people.rows], kappa[people.rows]
    else:
        people = labelled_people(val)
        own = [embed_shown(member, val, people, "Validating")[:2] for member in ensemble.members]
        mu, kappa = (torch.stack(column, dim=2) for column in zip(*own, strict=True))
    pairs = people.pairs()
    weights = best_weights(pairs["mixed"], mu.flatten(0, 1), kappa.flatten(0, 1))
    ensemble.weights.copy_(weights)
    fused = FaceEmbedding(*ensemble.apply_rule(mu, kappa * weights))
    ensemble.take_fit(fit_scoring(fused, people.labels))
    rows = mu.flatten(0, 1), kappa.flatten(0, 1) * weights, ensemble.apply_rule
    return dict(
        judged_by=people.kind,
        people=len(np.unique(people.labels)),
        weights=weights.tolist(),
        tempering=ensemble.scorer.tempering._asdict(),
        figures={name: contributions(own, *rows) for name, own in pairs.items() if measure},
    )


def fit_ensemble(
    teacher: BEATeacher,
    faces: FaceSet,
    out: Path,
    max_images: int = MOST_IMAGES,
    measure: bool = True,
) -> tuple[dict[str, Any], Seen | None]:
    """Join a teacher's members, and save them. Processes share the work; the first gets figures."""
    indices = sample_runs(len(faces), max_images)
    check_members(teacher, faces, len(indices))
    members = [own if own.has_kappa else tapped(own).to(own.device) for own in teacher.members]
    given, viewed = [member.has_kappa for member in members], list[Any]()
    for path, member in zip(teacher.names, members, strict=True):
        say(f"Member {len(viewed) + 1} of {len(members)}: {path}")
        scratch = out.with_name(f".{out.name}.views{len(viewed)}")
        viewed.append(_viewed(member, teacher.dim, faces, indices, scratch))
    if not is_main_process():
        return {}, None
    mus, kappas, read = map(list, zip(*viewed, strict=True))
    home = mus[teacher.kept]
    for number in teacher.unaligned:
        rotation = procrustes(*(mu[:, :CLEAN].flatten(0, 1) for mu in (mus[number], home)))
        members[number].rotate(rotation, teacher.space_id)
        mus[number] = normalize(mus[number] @ rotation, dim=-1)
    names = [Path(path).name for path in teacher.names]
    ensemble = FaceEnsemble(members, names, teacher.parts.get("fusion")).to(teacher.device)
    ensemble.join_space(teacher.space_id)
    views = FaceEmbedding(*(torch.stack([v[:, : CLEAN + 1] for v in c], 2) for c in (mus, kappas)))
    mu, kappa, _ = views.map(lambda own: own[:, shown(CLEAN + 1)])
    found = _weigh(ensemble, mu, kappa, teacher.val, measure)
    save_recognizer(out, ensemble)
    found.update(
        out=str(out),
        members=ensemble.names,
        had_kappa=given,
        degrees=[float(degrees_between(own[:, 0], home[:, 0]).mean()) for own in mus],
        space=ensemble.names[teacher.kept],
        space_id=teacher.space_id,
        images=len(home),
        skipped=len(indices) - len(home),
    )
    return found, Seen(read[0], views)


def work_name(origin: Any, faces: FaceSet) -> str:
    """Name what some teachers make of some faces."""
    return digest_weights({}, [origin, faces.digest])


def saved_ensemble(teacher: BEATeacher, faces: FaceSet, folder: Path) -> tuple[Path, Seen | None]:
    """Return the file in ``folder`` that holds a teacher fitted on these faces, making it once."""
    path = folder / f"ensemble_{work_name(teacher.origin(), faces)}.pth"
    seen = None if agreed(path.is_file()) else fit_ensemble(teacher, faces, path, measure=False)[1]
    meet()
    return path, seen
