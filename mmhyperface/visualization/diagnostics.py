"""Figures of what κ, and an ensemble's members, make of a set of faces."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from mmhyperface import vmf
from mmhyperface.visualization.drawing import COLOURS, literal, panels

_DOTS: dict[str, Any] = dict(s=7, alpha=0.45, linewidths=0)


def kappa_against_cosine(kappa: np.ndarray, cosine: np.ndarray, dim: int) -> Figure:
    """Draw raw κ against the cosine to the centre, and the curve that its loss pulls towards."""
    figure, (panel,) = panels()
    panel.scatter(kappa, cosine, **_DOTS, label="a face")
    grid = torch.linspace(float(kappa.min()), float(kappa.max()), 100)
    panel.plot(grid, vmf.mean_resultant_length(grid, dim), c=COLOURS[1], label="expected, A(κ)")
    panel.set(xlabel="raw κ", ylabel="cosine to the person's centre")
    panel.legend()
    return figure


def member_angles(degrees: np.ndarray) -> Figure:
    """Draw the angles between members, ``(faces, n, n)``: their means, and their spread."""
    figure, (table, spread) = panels(2)
    means = degrees.mean(axis=0)
    table.imshow(means, cmap="Blues", vmin=0, vmax=2 * means.max() or 1)
    for (row, column), mean in np.ndenumerate(means):
        table.text(column, row, "" if row == column else f"{mean:.1f}°", ha="center", va="center")
    ticks = range(len(means)), [str(number + 1) for number in range(len(means))]
    table.set_xticks(*ticks)
    table.set_yticks(*ticks)
    table.set(title="Mean angle", xlabel="member", ylabel="member")
    table.grid(False)
    pairs = list(combinations(range(len(means)), 2))
    spread.hist(np.concatenate([degrees[:, i, j] for i, j in pairs]), bins=30)
    spread.set(xlabel="degrees between two members on one face", ylabel="count", title="Spread")
    return figure


def uncertainties(columns: Mapping[str, np.ndarray]) -> Figure:
    """Draw both uncertainties. The epistemic one saturates at log n, so show the members' KL."""
    figure, (doubt, discord) = panels(2)
    doubt.scatter(columns["kappa"], columns["aleatoric"], **_DOTS)
    doubt.set(
        xlabel="the ensemble's raw κ",
        ylabel="entropy, nats",
        title="Aleatoric: the face is unclear",
    )
    discord.scatter(columns["kappa"], columns["pairwise_kl"], **_DOTS)
    discord.set(xlabel="the ensemble's raw κ", ylabel="mean divergence between members, nats")
    discord.set(title="Epistemic: the members disagree", ylim=(0, None))
    return figure


def softmax_confidence(members: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> Figure:
    """Draw each member's highest probability, apart for the faces it gets right and wrong."""
    figure, axes = panels(len(members), size=(3.5, 3.2))
    for panel, (name, probability, right) in zip(axes, members, strict=True):
        for label, kind, colour in (("right", right, COLOURS[0]), ("wrong", ~right, COLOURS[1])):
            weights = np.full(kind.sum(), 100 / max(1, kind.sum()))
            style = dict(label=f"{label} ({kind.sum()})", color=colour, alpha=0.6)
            panel.hist(probability[kind], np.linspace(0, 1, 21), weights=weights, **style)
        panel.set(xlabel="highest probability", ylabel="% of its kind", title=literal(name))
        panel.legend(fontsize=9)
    return figure


def sizes(models: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure, axes = panels(2, size=(5, 1.2 + 0.35 * len(models)))
    for panel, key, unit, label in zip(
        axes, ("megabytes", "macs"), (1, 1e6), ("size, MB", "million MACs a face"), strict=True
    ):
        values = [(model[key] or 0) / unit for model in models.values()]
        bars = panel.barh([literal(name) for name in models], values)
        panel.bar_label(
            bars, [f"{value:,.1f}" if value else "unknown" for value in values], padding=3
        )
        panel.set_xlabel(label)
        panel.margins(x=0.15)
        panel.invert_yaxis()
        panel.grid(False, axis="y")
    return figure
