"""Choosing and working out what the report's figures show."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.fusion.disagreement import member_uncertainty
from mmhyperface.fusion.rotation import degrees_between
from mmhyperface.inference.embedding import embed_faces, join
from mmhyperface.io.checkpoints import RECORD, find_record
from mmhyperface.kappa.centers import check_class_count
from mmhyperface.models.families import Weights
from mmhyperface.models.storage import load_recognizer
from mmhyperface.models.teacher import BEATeacher
from mmhyperface.people.centers import group_sums, leave_one_out_centers
from mmhyperface.people.pairs import Pairs
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization import diagnostics
from mmhyperface.visualization.sheets import Tile, contact_sheet

_PEOPLE, _FACES_A_PERSON, _PAIRS_OF_A_KIND = 6, 8, 4
_ENSEMBLE_IMAGES = 600
_SAMPLES = 100  # No figure shows what is sampled.
_USUAL_SCALE = 64.0


def _with_company(people: np.ndarray) -> np.ndarray:
    """The images of people who have more than one."""
    return np.flatnonzero(np.bincount(people)[people] > 1)


def kappa_figures(
    faces: FaceSet, arrays: Mapping[str, Any], people: np.ndarray
) -> dict[str, Figure]:
    """Draw each person's faces by κ, and κ against the cosine to the centre."""
    kappa, rows, images = arrays["kappa_raw"], [], _with_company(people)
    groups = [images[people[images] == person] for person in np.unique(people[images])]
    groups.sort(
        key=lambda own: (-min(len(own), _FACES_A_PERSON), kappa[own].min() / kappa[own].max())
    )
    for own in groups[:_PEOPLE]:
        shown = own[np.argsort(-kappa[own])][spread(len(own), _FACES_A_PERSON)]
        title = posixpath.commonpath([faces.name(index).lstrip("/") for index in own])
        rows.append((title, [Tile([faces.read(i)], [f"κ {kappa[i]:.0f}"]) for i in shown]))
    mu = torch.from_numpy(arrays["mu"][images])
    centers = normalize(leave_one_out_centers(mu, torch.from_numpy(people[images])))
    cosine = (mu * centers).sum(dim=-1)
    scatter = diagnostics.kappa_against_cosine(
        arrays["kappa_raw"][images], cosine.numpy(), mu.shape[1]
    )
    return dict(people=contact_sheet(rows), kappa_cosine=scatter)


def disagreements(
    faces: FaceSet, kappa: np.ndarray, pairs: Pairs, scores: Mapping[str, np.ndarray]
) -> Figure:
    """Show the pairs that one score gets wrong and the other right."""
    margin, rows = {}, []
    for name, values in scores.items():
        above = values - Roc(values, pairs.same).eer_threshold()
        margin[name] = np.where((above > 0) == pairs.same, 1, -1) * (np.abs(above) + 1e-12)
    for wrong, right, title in (
        ("cosine", "mls", "Cosine wrong, MLS right"),
        ("mls", "cosine", "MLS wrong, cosine right"),
    ):
        for kind, label in ((pairs.same, "one person"), (~pairs.same, "two people")):
            found = np.flatnonzero(kind & (margin[wrong] < 0) & (margin[right] > 0))
            tiles = []
            for n in found[np.argsort((margin[wrong] * margin[right])[found])[:_PAIRS_OF_A_KIND]]:
                a, b = pairs.first[n], pairs.second[n]
                caption = f"κ {kappa[a]:.0f} and {kappa[b]:.0f}, cosine {scores['cosine'][n]:.2f}"
                tiles.append(Tile([faces.read(a), faces.read(b)], [caption]))
            rows.append((f"{title}: {len(found):,} of {kind.sum():,} pairs of {label}", tiles))
    return contact_sheet(rows)


def _classifier(path: str | None) -> tuple[Tensor | None, float]:
    """A member's class centres, if it kept them, and the scale of its logits."""
    if path is None:  # It came inside a saved ensemble.
        return None, _USUAL_SCALE
    weights = Weights(Path(path).expanduser())
    head = (
        weights.content[RECORD]["model"].get("head") if find_record(weights.content, path) else None
    )
    model = load_recognizer(path, classifier=True)
    centers = model.centers_of(torch.arange(model.num_classes)) if model.num_classes else None
    return centers, (head or {}).get("scale", _USUAL_SCALE)


def _softmax(
    teacher: BEATeacher, mus: Sequence[Tensor], labels: Tensor, own: FaceSet | None
) -> Figure:
    """Classify by each member's classifier for ``own``, or else by the people's other images."""
    panels = []
    members = zip(teacher.names, teacher.members, mus, strict=True)
    for number, (path, member, mu) in enumerate(members, 1):
        centers, scale = _classifier(member.source)
        if own is None:
            sums = group_sums(mu, labels)[0]
            cosine = mu @ normalize(sums).T
            cosine[range(len(mu)), labels] = (mu * normalize(sums[labels] - mu)).sum(dim=-1)
            best = [(scale * cosine).softmax(dim=-1).max(dim=-1)]
        elif centers is None:
            raise InputError(f"{path} holds no classifier. Leave out --train-data.")
        else:
            check_class_count(
                path,
                len(centers),
                own.source,
                own.label(own.highest_labelled()) + 1,
                "give the data that it was trained on",
            )
            unit = normalize(centers)
            best = [(scale * rows @ unit.T).softmax(dim=-1).max(dim=-1) for rows in mu.split(32)]
        probability, guess = map(torch.cat, zip(*best, strict=True))
        panels.append(
            (f"{number}: {Path(path).name}", probability.numpy(), (guess == labels).numpy())
        )
    figure = diagnostics.softmax_confidence(panels)
    among = "the people here, by their other images" if own is None else "the training people"
    figure.suptitle(f"Classifying among {among}")
    return figure


def ensemble_figures(
    teacher: BEATeacher,
    fused: FaceEmbedding,
    members: Sequence[FaceEmbedding],
    people: np.ndarray,
    training: FaceSet | None,
) -> dict[str, Figure]:
    """Draw the members' softmax, their angles and their uncertainty, on some whole people."""
    images = _with_company(people)
    images = images[np.argsort(people[images], kind="stable")][:_ENSEMBLE_IMAGES]
    images = images[_with_company(people[images])]
    members, figures = [own.select(images) for own in members], {}
    if len(members) > 1:
        mu = torch.stack([member.mu for member in members], dim=1)
        figures["angles"] = diagnostics.member_angles(
            degrees_between(mu[:, :, None], mu[:, None]).numpy()
        )
        if teacher.has_kappa:
            columns = member_uncertainty(members, fused.select(images), _SAMPLES)
            figures["uncertainty"] = diagnostics.uncertainties(columns)
    labels = torch.from_numpy(np.unique(people[images], return_inverse=True)[1])
    mus = [member.mu for member in members]
    if training is not None:
        training.require_labels()
        probe = spread(len(training), _ENSEMBLE_IMAGES)
        found = [
            join(embed_faces(own, training, probe, False), training) for own in teacher.members
        ]
        mus = [torch.from_numpy(own["mu"]) for own in found]
        labels = torch.tensor([*map(training.label, found[0]["index"].tolist())])
    figures["softmax"] = _softmax(teacher, mus, labels, training)
    return figures
