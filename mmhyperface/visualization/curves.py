"""Curves: of a benchmark's results, and of training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtri

from mmhyperface.io.logs import Losses
from mmhyperface.visualization.drawing import BELOW, literal, panels
from mmhyperface.visualization.score_tables import RANKINGS, discard_title, error_name
from mmhyperface.visualization.tables import score_name

Results = Mapping[str, Mapping[str, Any]]
_FEW_PAIRS = 100
_BASELINES = dict(random=dict(c="grey", ls="--"), oracle=dict(c="black", ls=":"))
_LOSSES = {
    "loss_margin": "Telling people apart",
    "loss_kl_dirac": "Learning κ",
    "distill.loss_kl": "Following the ensemble",
}
_DET_TICKS = np.array([1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 0.5, 0.8, 0.95])


def _outlines(results: Results) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Each curve's label, FARs and TARs. IJB-A has one for each split."""
    return [
        ("" if split else literal(score_name(name)), np.array(roc["far"]), np.array(roc["tar"]))
        for name, result in results.items()
        for split, part in enumerate(result.get("splits", {"": result}).values())
        if (roc := part.get("roc"))
    ]


def _roc_and_det(results: Results, others: Results) -> dict[str, Figure]:
    if not (outlines := _outlines(results)):
        return {}
    (roc, (left,)), (det, (right,)) = panels(size=(5, 4.6)), panels(size=(5, 4.6))
    own, outlines = len(outlines), outlines + _outlines(others)
    lowest = min(0.01, *(far[far > 0].min() for _, far, _ in outlines))
    misses = np.concatenate([1 - tar for *_, tar in outlines])
    fewest = min(0.01, misses[misses > 0].min())
    for number, (label, far, tar) in enumerate(outlines):
        colour = None if label else left.lines[-1].get_color()
        style: dict[str, Any] = dict(label=label, color=colour)
        if number < own and others:
            style.update(label=f"the model, by {label}", lw=2, zorder=3)
        elif label.startswith("member "):
            style.update(label="each member" * (label == "member 1"), color="0.7", lw=1, zorder=1)
        (line,) = left.plot(far.clip(lowest / 10), tar, **style)
        deviates = ndtri(np.clip([far, 1 - tar], 1e-9, 1 - 1e-9))
        right.plot(*deviates, **dict(style, color=line.get_color()))
    floor = min(np.interp(lowest, far, tar) for _, far, tar in outlines)
    left.set(xscale="log", xlim=(lowest, 1), ylim=(max(0, floor - 0.02), 1.002), title="ROC")
    left.set(xlabel="false accept rate", ylabel="true accept rate")
    left.yaxis.set_major_formatter(PercentFormatter(1))
    labels = [f"{100 * tick:g}" for tick in _DET_TICKS]
    right.set_xticks(ndtri(_DET_TICKS), labels, fontsize=9)
    right.set_yticks(ndtri(_DET_TICKS), labels, fontsize=9)
    right.set(xlim=ndtri([lowest, 0.6]), ylim=ndtri([fewest, np.clip(1.05 - floor, 0.2, 0.96)]))
    right.set(xlabel="false accept rate, %", ylabel="false reject rate, %", title="DET")
    left.legend(**BELOW)
    right.legend(**BELOW)
    return dict(roc=roc, det=det)


def _rejection(panel: Any, rejection: Mapping[str, Any]) -> None:
    shares = np.array(rejection["shares"])
    circles: dict[str, Any] = dict(marker="o", ls="", mfc="white", ms=5)
    for ranking, curve in rejection["ranked_by"].items():
        area = "" if curve["area"] is None else f" (area {curve['area']:.2%})"
        errors, label = np.array(curve["errors"], float), literal(RANKINGS.get(ranking, ranking))
        (line,) = panel.plot(shares, errors, label=label + area, **_BASELINES.get(ranking, {}))
        if (few := np.array(curve.get("same_pairs", _FEW_PAIRS)) < _FEW_PAIRS).any():
            panel.plot(shares[few], errors[few], c=line.get_color(), **circles)
    if len(panel.lines) > len(rejection["ranked_by"]):
        panel.plot([], [], c="grey", label=f"under {_FEW_PAIRS} same-person pairs left", **circles)
    panel.set(xlabel="images rejected", ylabel=error_name(rejection))
    panel.legend(**BELOW)


def _discard(panel: Any, edc: Mapping[str, Any]) -> None:
    shares = np.array([share for share in edc["shares"] if share <= max(0.5, edc["limit"])])
    start, labels = edc["starting_error"], []
    for ranking, errors in edc["errors"].items():
        panel.step(shares, errors[: len(shares)], where="post")
        labels.append(f"{RANKINGS.get(ranking, ranking)} (pAUC {edc['pauc'][ranking]:.4f})")
    panel.axhline(start, **_BASELINES["random"])
    panel.plot(shares, (start - shares).clip(0), **_BASELINES["oracle"])
    panel.axvspan(0, edc["limit"], color="grey", alpha=0.1, lw=0)
    panel.set(xlabel="same-person pairs discarded", ylabel=discard_title(edc), xlim=(0, shares[-1]))
    panel.legend(panel.lines, [*map(literal, labels), "random", "ideal"], **BELOW)


def score_figures(results: Results, others: Results | None = None) -> dict[str, Figure]:
    """Draw ``roc``, ``det``, ``rejection`` and ``edc``, as far as the named results have them.

    The first two also show some ``others``, which are other models by cosine.
    """
    figures = _roc_and_det(results, others or {})
    for key, draw in dict(rejection=_rejection, edc=_discard).items():
        if names := [name for name, result in results.items() if key in result]:
            figures[key], axes = panels(len(names), 2, (5, 4.6))
            for panel, name in zip(axes, names, strict=True):
                draw(panel, results[name][key])
                panel.set(title=literal(f"Scored by {score_name(name)}"), ylim=(0, None))
                panel.xaxis.set_major_formatter(PercentFormatter(1))
                panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figures


def loss_figure(runs: Mapping[str, Losses]) -> Figure:
    """Draw one panel for each kind of loss, with a line for each run that has it."""
    kinds: dict[str, dict[str, dict[int, float]]] = {}
    for run, losses in runs.items():
        # Leave out the total of a single term, which would repeat it.
        for name in [name for name in losses if name != "loss" or len(losses) != 2]:
            kinds.setdefault(name, {})[run] = losses[name]
    figure, axes = panels(len(kinds), 2)
    # The legends shift the layout after the ticks were measured, which would cut off the first.
    figure.get_layout_engine().set(rect=(0.02, 0, 0.98, 1))
    for panel, (name, lines) in zip(axes, kinds.items(), strict=True):
        for values in lines.values():
            panel.plot(*zip(*sorted(values.items()), strict=True), marker=".", markersize=3)
        panel.set(xlabel="step", title=literal(_LOSSES.get(name, name)))
        panel.legend(panel.lines, [literal(run) for run in lines], **dict(BELOW, fontsize=8))
    return figure
