"""Tables for a terminal or a page, and those of a pipeline's results."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate


class Table(NamedTuple):
    """Formatted cells. ``groups`` heads runs of ``columns``, as ``(title, width)``."""

    columns: list[str]
    rows: list[list[str]]
    groups: Sequence[tuple[str, int]] = ()

    def __str__(self) -> str:
        """Lay it out for a terminal, with a group's title above its first column."""
        titles = ["" if n else title for title, width in self.groups for n in range(width)]
        headers = [*map("{}\n{}".format, titles, self.columns)] or self.columns
        align = ["left", *["right"] * (len(headers) - 1)] if self.rows else None
        text = tabulate(self.rows, headers, "plain", colalign=align, disable_numparse=True)
        return "\n".join(line.rstrip() for line in text.split("\n"))


def _title(measure: str) -> str:
    name, _, value = measure.partition("=")
    if name.endswith("eer@reject"):
        return f"EER, best {1 - float(value):.0%}"
    return measure.replace("tar@far=", "TAR@").replace("eer", "EER").replace("acc", "Acc")


def score_name(name: str) -> str:
    """Write the names that are initials, such as MLS, in capitals."""
    return re.sub(r"\b(mls|llr|pfe)$", lambda found: found[0].upper(), name)


def results_tables(results: Mapping[str, Any]) -> dict[str, Table]:
    """Make one table for each test condition, in percent, with the scores side by side."""
    models, tables = results["models"], {}
    for condition in dict.fromkeys(name for model in models.values() for name in model["figures"]):
        measures: dict[str, dict[str, str]] = {}
        for model in models.values():
            for key in model["figures"][condition]:
                prefix, score, measure = ("/" + key).rsplit("/", 2)
                group = measures.setdefault(f"{prefix[1:]} {_title(measure)}".strip(), {})
                group[key] = score_name(score)
        keys = {key: score for group in measures.values() for key, score in group.items()}
        rows = []
        for label, model in models.items():
            figures = model["figures"][condition]
            cells = [f"{100 * figures[key]:.1f}" if key in figures else "-" for key in keys]
            rows.append([label, f"{model['weights'] / 1e6:.2f} M", *cells])
        groups = [("", 1), ("", 1), *((title, len(group)) for title, group in measures.items())]
        tables[condition] = Table(["Model", "Weights", *keys.values()], rows, groups)
    return tables


def sizes_table(models: Mapping[str, Mapping[str, Any]]) -> Table:
    """Tabulate sizes and MACs, and how much less each model is than the ``ensemble``."""
    whole, rows = models.get("ensemble", {}), []
    saved = dict(megabytes="Smaller by", macs="Less work by") if whole else {}
    for name, own in models.items():
        millions = ("-" if own[k] is None else f"{own[k] / 1e6:,.2f}" for k in ("weights", "macs"))
        rows.append([name, f"{own['megabytes']:,.1f}", *millions])
        for key in saved:
            known = whole[key] and own[key] and own is not whole
            rows[-1].append(f"{1 - own[key] / whole[key]:.1%}" if known else "-")
    return Table(["Model", "MB", "M weights", "M MACs", *saved.values()], rows)


def results_text(results: Mapping[str, Any]) -> str:
    """Lay the tables out for a terminal."""
    parts = [f"{name} (in %)\n{table}" for name, table in results_tables(results).items()]
    return "\n\n".join(parts) or "All stages are finished."


def _marked(figure: Mapping[str, Any] | None, sign: str = "") -> str:
    """Spell a figure, or a difference, with the verdict on it."""
    if not figure:
        return ""
    verdict = figure.get("difference", figure).get("verdict")
    return f"{100 * figure['mean']:{sign}.1f}" + dict(better=" ▲", worse=" ▼").get(verdict, "")


def comparison_markdown(results: Mapping[str, Any]) -> str:
    """Make a table for each test, marking each figure as better or worse than the reference's."""
    parts = [
        f"In percent, as means over seeds. Against “{results['reference']}”, ▲ is better and ▼ is "
        "worse beyond the paired 95% interval; the rest are ties. The last columns are marked "
        "against the row's own cosine."
    ]
    for test, rows in results["tests"].items():
        found = [key for figures in rows.values() for key in figures]
        titles = {
            key: f"{_title(measure)}, {score_name(key.partition('/')[0])}"
            for measure in (key.partition("/")[2] for key in found)
            for key in found
            if key.endswith(f"/{measure}") and key != "mls_raw/eer"
        }
        gains = {"mls/eer": "EER, MLS − cosine", "mls_raw/eer": "the same, untempered"}
        gains |= {"llr/eer": "EER, LLR − cosine"} if "llr/eer" in found else {}
        lines = [[test, "seeds", *titles.values(), *gains.values()]]
        for label, figures in rows.items():
            marked = [_marked(figures.get(key)) for key in titles]
            marked += [_marked(figures.get(key, {}).get("from_cosine"), "+") for key in gains]
            lines.append([label, str(len(figures["cosine/eer"]["seeds"])), *marked])
        cells = [[html.escape(cell, False).replace("|", r"\|") for cell in row] for row in lines]
        parts.append(tabulate(cells, "firstrow", "github", stralign=None, disable_numparse=True))
    return "\n\n".join(parts) + "\n"
