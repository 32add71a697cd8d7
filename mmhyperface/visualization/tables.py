"""Tables for a terminal or a page, and those of a pipeline's results."""

import html
from collections.abc import Mapping
from typing import Any, NamedTuple

from tabulate import tabulate


class Table(NamedTuple):
    """Formatted cells. ``groups`` heads runs of ``columns``, as ``(title, width)``."""

    groups: list[tuple[str, int]]
    columns: list[str]
    rows: list[list[str]]


def _title(measure: str) -> str:
    name, _, value = measure.partition("=")
    if name.endswith("eer@reject"):
        return f"EER, best {1 - float(value):.0%}"
    return measure.replace("tar@far=", "TAR@").replace("eer", "EER").replace("acc", "Acc")


def results_tables(results: Mapping[str, Any]) -> dict[str, Table]:
    """Make one table for each test condition, in percent, with cosine beside MLS."""
    models, tables = results["models"], {}
    for condition in dict.fromkeys(name for model in models.values() for name in model["figures"]):
        measures: dict[str, dict[str, str]] = {}
        for model in models.values():
            for key in model["figures"][condition]:
                prefix, score, measure = ("/" + key).rsplit("/", 2)
                group = measures.setdefault(f"{prefix[1:]} {_title(measure)}".strip(), {})
                group[key] = "MLS" if score == "mls" else score
        keys = {key: score for group in measures.values() for key, score in group.items()}
        rows = []
        for label, model in models.items():
            figures = model["figures"][condition]
            cells = [f"{100 * figures[key]:.1f}" if key in figures else "-" for key in keys]
            rows.append([label, f"{model['weights'] / 1e6:.2f} M", *cells])
        groups = [("", 1), ("", 1), *((title, len(group)) for title, group in measures.items())]
        tables[condition] = Table(groups, ["Model", "Weights", *keys.values()], rows)
    return tables


def sizes_table(models: Mapping[str, Mapping[str, Any]]) -> Table:
    """Tabulate sizes and MACs, and how much less each model is than the ``ensemble``."""
    whole, rows = models.get("ensemble"), []
    for name, model in models.items():
        millions = (
            "-" if model[k] is None else f"{model[k] / 1e6:,.2f}" for k in ("weights", "macs")
        )
        rows.append([name, f"{model['megabytes']:,.1f}", *millions])
        for key in ("megabytes", "macs") if whole else ():
            known = whole and whole[key] and model[key] and model is not whole
            rows[-1].append(f"{1 - model[key] / whole[key]:.1%}" if whole and known else "-")
    saved = ["Smaller by", "Less work by"] if whole else []
    return Table([], ["Model", "MB", "M weights", "M MACs", *saved], rows)


def table_text(table: Table) -> str:
    """Lay a table out for a terminal, with a group's title above its first column."""
    titles = ["" if n else title for title, width in table.groups for n in range(width)]
    headers = [*map("{}\n{}".format, titles, table.columns)] or table.columns
    align = ["left", *["right"] * (len(headers) - 1)] if table.rows else None
    text = tabulate(table.rows, headers, "plain", colalign=align, disable_numparse=True)
    return "\n".join(line.rstrip() for line in text.split("\n"))


def results_text(results: Mapping[str, Any]) -> str:
    """Lay the tables out for a terminal."""
    tables = results_tables(results)
    parts = [f"{condition} (in %)\n{table_text(table)}" for condition, table in tables.items()]
    return "\n\n".join(parts) or "All stages are finished."


def _marked(value: float, difference: Mapping[str, Any], sign: str = "") -> str:
    marks = dict(better=" ▲", worse=" ▼")
    return f"{100 * value:{sign}.1f}{marks.get(difference.get('verdict', ''), '')}"


def comparison_markdown(results: Mapping[str, Any]) -> str:
    """Make a table for each test, marking each figure as better or worse than the reference's."""
    parts = [
        f"In percent, as means over seeds. Against “{results['reference']}”, ▲ is better and ▼ is "
        "worse beyond the paired 95% interval; the rest are ties. The last columns are marked "
        "against the row's own cosine."
    ]
    for test, rows in results["tests"].items():
        keys = list(dict.fromkeys(key for figures in rows.values() for key in figures))
        measures = dict.fromkeys(key.partition("/")[2] for key in keys)
        keys = [key for m in measures for key in (f"cosine/{m}", f"mls/{m}") if key in keys]
        titles = [
            f"{_title(m)}, {s.replace('mls', 'MLS')}" for s, m in (k.split("/") for k in keys)
        ]
        gains = {"mls/eer": "EER, MLS − cosine", "mls_raw/eer": "the same, untempered"}
        lines = [[test, "seeds", *titles, *gains.values()]]
        for label, figures in rows.items():
            lines.append([label, str(len(figures["cosine/eer"]["seeds"]))])
            for figure in map(figures.get, keys):
                lines[-1].append(
                    _marked(figure["mean"], figure.get("difference", {})) if figure else ""
                )
            for gain in (figures.get(key, {}).get("from_cosine") for key in gains):
                lines[-1].append(_marked(gain["mean"], gain, "+") if gain else "")
        cells = [[html.escape(cell, False).replace("|", r"\|") for cell in row] for row in lines]
        parts.append(tabulate(cells, "firstrow", "github", stralign=None, disable_numparse=True))
    return "\n\n".join(parts) + "\n"
