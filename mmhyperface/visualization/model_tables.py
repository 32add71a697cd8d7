"""What ``fit-kappa``, ``ensemble`` and ``distil`` found, for a terminal."""

from collections.abc import Mapping
from typing import Any

from mmhyperface.visualization.tables import Table

_CENTERS = dict(
    classifier="by the classifier's centres of {:,} people",
    estimated="by the labels of {:,} people",
    clusters="without labels, by {:,} clusters of their embeddings",
    views="without labels, by views of each image, as few people occur twice",
)
_GAINS = dict(
    cosine="cosine",
    mls_raw="MLS, raw κ",
    mls="MLS, tempered",
    rejected_by_kappa="cosine, lowest 20% by κ dropped",
    rejected_by_norm="cosine, lowest 20% by norm dropped",
)
_JUDGES = dict(
    labels="on {:,} labelled people, whom the weights and the tempering were fitted on too",
    clusters="on {:,} people found by clustering, which flatters the ensemble and its student",
    views="on {:,} images against their damaged copies, as few people occur twice",
)


def _percent(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.2%}"


def _judged(found: Mapping[str, Any]) -> str:
    judges = _JUDGES[found["judged_by"]].format(found["people"])
    return f"{judges}. Mixed: half of the images damaged."


def ensemble_text(found: Mapping[str, Any]) -> str:
    figures, rows = found["figures"], []
    for n, name in enumerate(found["members"]):
        share = f"{next(iter(figures.values()))['shares'][n]:.0%}"
        kappa = "own" if found["had_kappa"][n] else "new"
        rows.append([name, kappa, f"{found['degrees'][n]:.0f}°", share])
        for own in figures.values():
            rows[-1] += [_percent(own["alone"][n]), _percent(own["eer"] - own["without"][n], "+")]
    titles = dict(equal="Equal shares", fixed="These shares, without κ", eer="Ensemble")
    for key, title in titles.items():
        cells = (cell for own in figures.values() for cell in (_percent(own[key]), ""))
        rows.append([title, "", "", "", *cells])
    columns = ["Model", "κ", "Angle", "Share", *["EER", "It adds"] * len(figures)]
    table = Table(columns, rows, [("", 4), *((name, 2) for name in figures)])
    return (
        f"Wrote {found['out']}, in the space of {found['space']}.\n{table}\n"
        f"A member adds the change in EER when it joins the others.\nBy cosine, {_judged(found)}"
    )


def distillation_text(found: Mapping[str, Any]) -> str:
    rows = [
        [row["name"], f"{row['megabytes']:,.1f}", f"{row['faces_a_second']:,.0f}", row["score"]]
        + [_percent(value) for value in row["eer"].values()]
        for row in found["models"]
    ]
    errors = [f"EER, {name}" for name in found["models"][0]["eer"]]
    lines = [
        f"Wrote {found['out']}. Its config is {found['config']}.",
        str(Table(["Model", "MB", "Faces/s", "Score", *errors], rows)),
        f"The student did not train on these faces. Measured {_judged(found)}",
    ]
    if found["worse"]:
        lines.append(f"It is worse than its start on {' and '.join(found['worse'])} faces.")
    return "\n".join(lines)


def kappa_text(done: Mapping[str, Any]) -> str:
    people, images = (done[key] + done[f"held_out_{key}"] for key in ("people", "images"))
    centers = _CENTERS[done["centers"]].format(people)
    wrote = f"Wrote {done['out']}: κ from {images:,} images, {centers}; skipped {done['skipped']:,}"
    wrote += ".\nTempered to {scale:.3g} · κ^{power:.2f}".format(**done["tempering"])
    if not done["eer"]:
        return f"{wrote}, by a cautious rule."
    rows = [[title, *(_percent(e[k]) for e in done["eer"].values())] for k, title in _GAINS.items()]
    table = Table(["", *done["eer"]], rows)
    return (
        f"{wrote} on {done['held_out_people']:,} of those, whose EER, while held out, was:\n{table}"
    )
