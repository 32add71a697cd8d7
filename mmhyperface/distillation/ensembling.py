"""From finished models to one ensemble: a κ for each, one space, and weights."""

import warnings
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import broadcast_object_list, is_main_process
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.sources.face_set import FaceSet, sample_runs, spread
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.fusion.rotation import check_points, degrees_between, procrustes
from mmhyperface.fusion.weighting import Fusion, contributions
from mmhyperface.inference.embedding import image_batches, nothing_read
from mmhyperface.inference.views import SHOWN, embed_shown, found_people, labelled_people
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.kappa import heads
from mmhyperface.kappa.fitting import add_head, fit_head
from mmhyperface.kappa.targets import find_targets
from mmhyperface.kappa.views import CLEAN, stored_views
from mmhyperface.models import BEATeacher
from mmhyperface.models.base import evaluating
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.families.onnx import tapped
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import save_recognizer
from mmhyperface.progress import say

MOST_IMAGES = 10_000
_PROBE_IMAGES = 32
_DUPLICATE = 0.99
"""The correlation of two models' cosines. Four published ones reach 0.7, an int8 copy 0.995."""


def check_members(teacher: BEATeacher, faces: FaceSet, count: int, skip_damaged: bool) -> None:
    """Stop in seconds if ``count`` faces cannot align them, or one is collapsed or a duplicate."""
    members = list(teacher.recognizers)
    if teacher.unaligned:
        check_points(count, "faces", max(members[number].dim for number in teacher.unaligned))
    if teacher.val is not None:
        labelled_people(teacher.val)
    probe = spread(len(faces), _PROBE_IMAGES)
    if not (read := list(image_batches(faces, probe, "Checking", len(probe), skip_damaged))):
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
                f"{teacher.paths[b]} is a duplicate of {teacher.paths[a]}: they give faces the "
                "same scores. Leave one out."
            )


def _viewed(
    member: Recognizer, dim: int, faces: FaceSet, indices: Any, scratch: Path, skip_damaged: bool
) -> Any:
    """Fit a κ for a space of ``dim`` if there is none. Return μ and κ of each view."""
    if new := not member.has_kappa:
        add_head(member, dict(type="PooledRvMFHead", dim=dim))
    kept = member.kappa_head.statistics if new else None
    with stored_views(member, faces, indices, scratch, kept, skip_damaged) as views:
        if not is_main_process():
            return None
        if not new:
            return views.gather(lambda block: block.mu), views.gather(lambda block: block.features)
        fit_head(member, views, find_targets("clusters", views, member, faces))
        kappa = heads.predict(member.kappa_head, views, np.arange(len(views)))
        return views.gather(lambda block: block.mu), kappa


def _weigh(
    ensemble: FaceEnsemble, mu: Tensor, kappa: Tensor, val: FaceSet | None
) -> dict[str, Any]:
    """Set the weights and the tempering. ``mu`` is ``(images, SHOWN, members, d)``."""
    if val is None:
        usual = kappa[:, 0] / kappa[:, 0].median(dim=0).values
        people = found_people(vmf.fuse(mu[:, 0], usual)[0])
        mu, kappa = mu[people.rows], kappa[people.rows]
    else:
        people = labelled_people(val)
        own: Any = [
            embed_shown(m, val, people.rows.tolist(), "Validating") for m in ensemble.members
        ]
        mu, kappa = (torch.stack(column, dim=2) for column in zip(*own, strict=True))
    pairs, rows = people.pairs(), (mu.flatten(0, 1), kappa.flatten(0, 1))
    weights = Fusion(pairs["mixed"], rows[0] * rows[1][..., None]).best_weights()
    ensemble.weights.copy_(weights)
    ensemble.tempering = people.tempering(*vmf.fuse(mu, kappa * weights, "mean"))
    return dict(
        judged_by=people.kind,
        people=len(np.unique(people.labels)),
        weights=weights.tolist(),
        tempering=ensemble.tempering,
        figures={name: contributions(own, *rows, weights) for name, own in pairs.items()},
    )


def fit_ensemble(
    teacher: BEATeacher,
    faces: FaceSet,
    out: Path,
    max_images: int = MOST_IMAGES,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Join a teacher's members, and save them. Processes share the work; the first gets figures."""
    indices = sample_runs(len(faces), max_images)
    check_members(teacher, faces, len(indices), skip_damaged)
    members = [own if own.has_kappa else tapped(own).to(own.device) for own in teacher.recognizers]
    given, viewed = [member.has_kappa for member in members], list[Any]()
    for path, member in zip(teacher.paths, members, strict=True):
        say(f"Member {len(viewed) + 1} of {len(members)}: {path}")
        scratch = out.with_name(f".{out.name}.views{len(viewed)}")
        viewed.append(_viewed(member, teacher.dim, faces, indices, scratch, skip_damaged))
    if not is_main_process():
        return {}
    mus, kappas = map(list, zip(*viewed, strict=True))
    home = mus[teacher.kept]
    for number in teacher.unaligned:
        rotation = procrustes(*(mu[:, :CLEAN].flatten(0, 1) for mu in (mus[number], home)))
        members[number].rotate(rotation, teacher.space_id)
        mus[number] = normalize(mus[number] @ rotation, dim=-1)
    ensemble = FaceEnsemble(members, [Path(path).name for path in teacher.paths]).to(teacher.device)
    ensemble.join_space(teacher.space_id)
    mu, kappa = (torch.stack([own[:, SHOWN] for own in c], dim=2) for c in (mus, kappas))
    found = _weigh(ensemble, mu, kappa, teacher.val)
    save_recognizer(out, ensemble)
    return dict(
        found,
        out=str(out),
        members=ensemble.names,
        had_kappa=given,
        degrees=[float(degrees_between(own[:, 0], home[:, 0]).mean()) for own in mus],
        space=ensemble.names[teacher.kept],
        space_id=teacher.space_id,
        images=len(home),
        skipped=len(indices) - len(home),
    )


def named_by_data(pattern: Path, origin: Any, faces: FaceSet) -> Path:
    """Put a stamp for the ``{}`` in a file's name. One that goes by the data's outline is kept."""
    outline = faces.outline_digest()
    earlier, whole = (
        pattern.with_name(pattern.name.format(digest_weights({}, [origin, data])))
        for data in (outline, outline + faces.content_digest)
    )
    return earlier if earlier.exists() else whole


def saved_ensemble(teacher: BEATeacher, faces: FaceSet, folder: Path, skip_damaged: bool) -> Path:
    """Return the file in ``folder`` that holds a teacher fitted on these faces, making it once."""
    path = named_by_data(folder / "ensemble_{}.pth", teacher.origin(), faces)
    meet()
    broadcast_object_list(done := [path.is_file()])
    if not done[0]:
        fit_ensemble(teacher, faces, path, skip_damaged=skip_damaged)
    meet()
    return path
