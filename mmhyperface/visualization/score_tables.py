"""A benchmark's results as tables."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmhyperface.visualization.tables import Table, score_name

RANKINGS = dict(kappa="κ", pfe="PFE-G", outside="outside score")
_GROUP_RATES = dict(
    rejected="Rejected",
    far="FAR",
    frr="FRR",
    far_after_rejection="FAR after",
    frr_after_rejection="FRR after",
)
_QUALITIES = dict(good="both faces good", mixed="one good, one poor", poor="both poor")
Result = Mapping[str, Any]


def error_name(rejection: Result) -> str:
    return "EER" if rejection["far"] is None else f"FRR at FAR {rejection['far']:g}"


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.2f}"


def _span(interval: Any) -> str:
    return " to ".join(map(_percent, interval)) if interval else ""


def _rates(result: Result, key: str, title: str, reached: str = "") -> Iterator[list[str]]:
    for at, rate in result.get(key, {}).items():
        interval = result["intervals"].get(key, {}).get(at)
        note = "too few pairs" if key == "tar_at_far" else "too few probes"
        if rate is not None:
            note = f"{result[reached][at]:.2e}" if reached else ""
        yield [title + at, _percent(rate), _span(interval), note]


def _figures_table(result: Result) -> Table:
    rows = [
        [title, _percent(result[key]), _span(result["intervals"].get(key)), ""]
        for key, title in (("accuracy", "Accuracy"), ("eer", "EER"))
        if key in result
    ]
    rows += _rates(result, "tar_at_far", "TAR@", "far_reached")
    search = result.get("identification", result)
    parts = [("", search), *((Path(p).stem, g) for p, g in search.get("galleries", {}).items())]
    for name, part in parts[: 1 if len(parts) == 2 else None]:
        name += " " * bool(name)
        rows += _rates(part, "rank", f"{name}Rank ")
        rows += _rates(part, "tpir_at_fpir", f"{name}TPIR@", "fpir_reached")
    # A benchmark with figures of its own gets them listed as they are.
    rows = rows or [[k, _percent(v), "", ""] for k, v in result.items() if isinstance(v, float)]
    return Table(["Figure", "%", "95% interval", "FAR reached"], rows)


def discard_title(edc: Result) -> str:
    return "FNMR" if edc["fmr"] is None else f"FNMR at FMR {edc['fmr']:g}"


def _discard_table(edc: Result) -> Table:
    rows = []
    for name, area in edc["pauc"].items():
        relative, span = edc["relative"][name], edc["intervals"].get("relative", {}).get(name)
        rows.append([RANKINGS.get(name, name), f"{area:.5f}"])
        rows[-1].append("-" if relative is None else f"{relative:.3f}")
        rows[-1].append(" to ".join(f"{end:.3f}" for end in span or ()))
    return Table(["Discarded by", "pAUC", "Relative to random", "95% interval"], rows)


def _rejection_table(rejection: Result) -> Table:
    rows = []
    for name, curve in rejection["ranked_by"].items():
        errors = map(_percent, [*curve["errors"][::2], curve["area"]])
        rows.append([RANKINGS.get(name, name), *errors, _span(curve["intervals"].get("area"))])
    shares = [f"{share:.0%}" for share in rejection["shares"][::2]]
    return Table(["Ranked by", *shares, "Area", "95% interval"], rows)


def _groups_table(groups: Result) -> Table:
    rates = {key: title for key, title in _GROUP_RATES.items() if key in groups["all"]}
    rows = []
    for name, group in [*groups["by_group"].items(), ("(everybody)", groups["all"])]:
        kappa = f"{group['median_kappa']:.0f}" if "median_kappa" in group else "-"
        sizes = [f"{group['people']:,}", f"{group['images']:,}", kappa]
        rows.append([name, *sizes, *(_percent(group[key]) for key in rates)])
        if group["intervals"]:
            rows.append(["", "", "", "", *(_span(group["intervals"][key]) for key in rates)])
    return Table(["Group", "People", "Images", "Median κ", *rates.values()], rows)


def score_tables(result: Result) -> dict[str, Table]:
    """Return a result's tables by their titles."""
    kinds = "pairs", "templates", "probes", "distractors", "people"
    counts = [f"{result[key]:,} {key}" for key in kinds if key in result]
    score = score_name(result["similarity"])
    tables = {", ".join([*counts, f"by {score}"]): _figures_table(result)}
    if rejection := result.get("rejection"):
        title = f"{error_name(rejection)} by {score} in %, as images are rejected"
        tables[title] = _rejection_table(rejection)
    if edc := result.get("edc"):
        title = f"{discard_title(edc)} by {score} is {edc['starting_error']:.2%}"
        tables[f"{title}; up to {edc['limit']:.0%} of pairs discarded"] = _discard_table(edc)
    if groups := result.get("groups"):
        title = f"Groups in %, with intervals, at the {score} threshold {groups['threshold']:.4g}"
        if groups["kappa_floor"] is not None:
            title += f", before and after rejecting κ under {groups['kappa_floor']:.4g}"
        tables[title] = _groups_table(groups)
    return tables


def score_text(result: Result) -> str:
    return "\n\n".join(f"{k}\n{table}" for k, table in score_tables(result).items())


def uncertainty_text(done: Result) -> str:
    columns, others = ["Measure", "Median"], done.get("non_faces")
    rows = [[key, f"{median:.4g}"] for key, median in done["medians"].items()]
    if others:
        columns += ["Non-faces", "AUROC, %", "95% interval"]
        for row in rows:
            found = others["by"].get(row[0], dict(auroc=None, intervals={}))
            row.append(f"{others['medians'][row[0]]:.4g}")
            row += [_percent(found["auroc"]), _span(found["intervals"].get("auroc"))]
    heading = "Wrote {images:,} images to {out}; skipped {skipped:,}".format(**done)
    return f"{heading}\n{Table(columns, rows)}"


def calibration_text(calibration: Result) -> str:
    rule = calibration["with_mirror"]
    held = rule["held_out"]
    asked = dict(far=calibration["far"], rejected=rule["kappa_floor"] and calibration["reject"])
    titles = dict(
        far="Two people, called same",
        **{f"far_{key}": f"… {title}" for key, title in _QUALITIES.items()},
        unsure_of_different="Two people, unsure",
        tar="One person, called same",
        **{f"tar_{key}": f"… {title}" for key, title in _QUALITIES.items()},
        unsure_of_same="One person, unsure",
        rejected="Faces under the κ floor",
        calibration_error="Calibration error",
    )
    rows = []
    for key, title in titles.items():
        if held.get(key) is None:
            continue
        wanted = f"{100 * asked[key]:g}" if asked.get(key) else ""
        span = " to ".join(f"{100 * end:.3g}" for end in held["intervals"].get(key) or ())
        rows.append([title, wanted, f"{100 * held[key]:.3g}", span])
    who = "clusters" if calibration.get("clustered") else "people"
    floor = "" if rule["kappa_floor"] is None else f" and the κ floor {rule['kappa_floor']:.4g}"
    return (
        f"From {calibration['fitted_on']['people']:,} {who}, the "
        f"{score_name(calibration['similarity'])} threshold is {rule['threshold']:.4g}{floor}.\n"
        f"On each half of them, when set on the other, in %. Poor is under the median κ.\n"
    ) + str(Table(["", "Asked", "Reached", "95% interval"], rows))
