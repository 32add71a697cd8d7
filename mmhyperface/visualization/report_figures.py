"""Figures of what κ, and an ensemble's members, make of a set of faces."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.bootstrap import Scored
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
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.drawing import COLOURS, literal, panels
from mmhyperface.visualization.sheets import Tile, contact_sheet
from mmhyperface.visualization.tables import score_name

_PEOPLE, _FACES_A_PERSON, _PAIRS_OF_A_KIND = 6, 8, 4
_ENSEMBLE_IMAGES = 600
_SAMPLES = 100  # Few samples suffice, as no figure shows the sampled part.
_USUAL_SCALE = 64.0
_DOTS: dict[str, Any] = dict(s=7, alpha=0.45, linewidths=0)


def _with_company(people: np.ndarray) -> np.ndarray:
    """The images of people who have more than one."""
    return np.flatnonzero(np.bincount(people)[people] > 1)


def people_by_kappa(faces: FaceSet, kappa: np.ndarray, people: np.ndarray) -> Figure:
    """Show, of the people with the most faces, those whose κ varies most."""
    rows, images = [], _with_company(people)
    groups = [images[people[images] == person] for person in np.unique(people[images])]
    groups.sort(
        key=lambda own: (-min(len(own), _FACES_A_PERSON), kappa[own].min() / kappa[own].max())
    )
    for own in groups[:_PEOPLE]:
        shown = own[np.argsort(-kappa[own])][spread(len(own), _FACES_A_PERSON)]
        title = posixpath.commonpath([faces.name(index).lstrip("/") for index in own])
        rows.append((title, [Tile([faces.read(i)], [f"κ {kappa[i]:.0f}"]) for i in shown]))
    return contact_sheet(rows)


def kappa_against_cosine(mu: np.ndarray, kappa: np.ndarray, people: np.ndarray) -> Figure:
    """Draw raw κ against the cosine to the centre, and the curve that its loss pulls towards."""
    images, (figure, (panel,)) = _with_company(people), panels()
    own, kappa = torch.from_numpy(mu[images]), kappa[images]
    centers = normalize(leave_one_out_centers(own, torch.from_numpy(people[images])))
    panel.scatter(kappa, (own * centers).sum(dim=-1), **_DOTS, label="a face")
    grid = torch.linspace(float(kappa.min()), float(kappa.max()), 100)
    expected = vmf.mean_resultant_length(grid, mu.shape[1])
    panel.plot(grid, expected, c=COLOURS[1], label="expected, A(κ)")
    panel.set(xlabel="raw κ", ylabel="cosine to the person's centre")
    panel.legend()
    return figure


def disagreements(faces: FaceSet, kappa: np.ndarray, scored: Mapping[str, Scored]) -> Figure:
    """Show the pairs that the cosine gets wrong and the last score right, and the reverse."""
    own = list(scored)[-1]
    (pairs, cosines, _), margin, rows = scored["cosine"], {}, []
    for name in ("cosine", own):
        above = scored[name].scores - Roc(scored[name].scores, pairs.same).eer_threshold()
        margin[name] = np.where((above > 0) == pairs.same, 1, -1) * (np.abs(above) + 1e-12)
    for wrong, right, title in (
        ("cosine", own, f"Cosine wrong, {score_name(own)} right"),
        (own, "cosine", f"{score_name(own)} wrong, cosine right"),
    ):
        for kind, label in ((pairs.same, "one person"), (~pairs.same, "two people")):
            found = np.flatnonzero(kind & (margin[wrong] < 0) & (margin[right] > 0))
            tiles = []
            for n in found[np.argsort((margin[wrong] * margin[right])[found])[:_PAIRS_OF_A_KIND]]:
                a, b = pairs.first[n], pairs.second[n]
                caption = f"κ {kappa[a]:.0f} and {kappa[b]:.0f}, cosine {cosines[n]:.2f}"
                tiles.append(Tile([faces.read(a), faces.read(b)], [caption]))
            rows.append((f"{title}: {len(found):,} of {kind.sum():,} pairs of {label}", tiles))
    return contact_sheet(rows)


def _member_angles(mus: Sequence[Tensor]) -> Figure:
    """Draw the angles between the members: their means, and their spread."""
    mu, (figure, (table, histogram)) = torch.stack([*mus], dim=1), panels(2)
    degrees = degrees_between(mu[:, :, None], mu[:, None]).numpy()
    means = degrees.mean(axis=0)
    table.imshow(means, cmap="Blues", vmin=0, vmax=2 * means.max() or 1)
    for (row, column), mean in np.ndenumerate(means):
        table.text(column, row, "" if row == column else f"{mean:.1f}°", ha="center", va="center")
    for axis in (table.xaxis, table.yaxis):
        axis.set_ticks(range(len(mus)), range(1, len(mus) + 1))
    table.set(title="Mean angle", xlabel="member", ylabel="member")
    table.grid(False)
    first, second = np.triu_indices(len(mus), 1)
    histogram.hist(degrees[:, first, second].ravel(), bins=30)
    histogram.set(xlabel="degrees between two members on one face", ylabel="count", title="Spread")
    return figure


def _uncertainties(columns: Mapping[str, np.ndarray]) -> Figure:
    """Draw both uncertainties. The epistemic one saturates at log n, so show the members' KL."""
    figure, (doubt, discord) = panels(2)
    for panel, key in ((doubt, "aleatoric"), (discord, "pairwise_kl")):
        panel.scatter(columns["kappa"], columns[key], **_DOTS)
        panel.set_xlabel("the ensemble's raw κ")
    doubt.set(title="Aleatoric: the face is unclear", ylabel="entropy, nats")
    discord.set(title="Epistemic: the members disagree", ylim=(0, None))
    discord.set_ylabel("mean divergence between members, nats")
    return figure


def _scale(path: str | None) -> float:
    """The scale of a member's logits. One that came inside a saved ensemble has no file."""
    if path is None or not find_record(content := Weights(Path(path).expanduser()).content, path):
        return _USUAL_SCALE
    head = content[RECORD]["model"].get("head")
    return (head or {}).get("scale", _USUAL_SCALE)


def _cosines_to_people(mu: Tensor, labels: Tensor) -> tuple[list[Tensor], Tensor]:
    """Compare each image with each person's other images."""
    sums = group_sums(mu, labels)[0]
    cosines = mu @ normalize(sums).T
    cosines[range(len(mu)), labels] = (mu * normalize(sums[labels] - mu)).sum(dim=-1)
    return [cosines], labels


def _cosines_to_classes(name: str, member: Any, faces: FaceSet) -> tuple[Iterable[Tensor], Tensor]:
    """Compare some training faces with a member's own classes, in blocks; add their labels."""
    faces.require_labels()
    model = member.source and load_recognizer(member.source, classifier=True)
    if not (model and model.num_classes):
        raise InputError(f"{name} holds no classifier. Leave out --train-data.")
    people, remedy = (
        faces.label(faces.highest_labelled()) + 1,
        "give the data that it was trained on",
    )
    check_class_count(name, model.num_classes, faces.source, people, remedy)
    centers = normalize(model.centers_of(torch.arange(model.num_classes)))
    found = join(embed_faces(member, faces, spread(len(faces), _ENSEMBLE_IMAGES), False), faces)
    labels = torch.tensor([*map(faces.label, found["index"].tolist())])
    return (rows @ centers.T for rows in torch.from_numpy(found["mu"]).split(32)), labels


def _softmax(
    teacher: BEATeacher, mus: Sequence[Tensor], people: Tensor, training: FaceSet | None
) -> Figure:
    """Draw each member's highest probability, apart for the faces it gets right and wrong."""
    figure, axes = panels(len(mus), size=(3.5, 3.2))
    for n, (panel, name, member) in enumerate(
        zip(axes, teacher.names, teacher.members, strict=True)
    ):
        blocks, labels = (
            _cosines_to_classes(name, member, training)
            if training
            else _cosines_to_people(mus[n], people)
        )
        scale = _scale(member.source)
        best = [(scale * cosines).softmax(dim=-1).max(dim=-1) for cosines in blocks]
        probability, guess = map(torch.cat, zip(*best, strict=True))
        for label, kind in dict(right=guess == labels, wrong=guess != labels).items():
            own = probability[kind].numpy()
            weights, label = np.full(len(own), 100 / max(1, len(own))), f"{label} ({len(own)})"
            panel.hist(own, np.linspace(0, 1, 21), weights=weights, label=label, alpha=0.6)
        title = literal(f"{n + 1}: {Path(name).name}")
        panel.set(xlabel="highest probability", ylabel="% of its kind", title=title)
        panel.legend(fontsize=9)
    among = "the training people" if training else "the people here, by their other images"
    figure.suptitle(f"Classifying among {among}")
    return figure


def ensemble_figures(
    teacher: BEATeacher, embedded: list[FaceEmbedding], people: np.ndarray, training: FaceSet | None
) -> dict[str, Figure]:
    """Draw the members' softmax, their angles and their uncertainty, on some whole people.

    ``embedded`` has the ensemble's embeddings, and then each member's.
    """
    images = _with_company(people)
    images = images[np.argsort(people[images], kind="stable")][:_ENSEMBLE_IMAGES]
    images = images[_with_company(people[images])]
    fused, *members = (own.select(images) for own in embedded)
    mus, figures = [member.mu for member in members], {}
    if len(members) > 1:
        figures["angles"] = _member_angles(mus)
        if teacher.has_kappa:
            figures["uncertainty"] = _uncertainties(member_uncertainty(members, fused, _SAMPLES))
    labels = torch.from_numpy(np.unique(people[images], return_inverse=True)[1])
    return dict(figures, softmax=_softmax(teacher, mus, labels, training))


def sizes(models: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure, axes = panels(2, size=(5, 1.2 + 0.35 * len(models)))
    kinds = ("megabytes", 1, "size, MB"), ("macs", 1e6, "million MACs a face")
    for panel, (key, unit, label) in zip(axes, kinds, strict=True):
        values = [(model[key] or 0) / unit for model in models.values()]
        bars = panel.barh([literal(name) for name in models], values)
        panel.bar_label(bars, [f"{own:,.1f}" if own else "unknown" for own in values], padding=3)
        panel.set(xlabel=label, xmargin=0.15)
        panel.invert_yaxis()
        panel.grid(False, axis="y")
    return figure
