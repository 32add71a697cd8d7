"""A pipeline's results as a table."""

from collections.abc import Mapping
from typing import Any, NamedTuple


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


def _text(table: Table) -> str:
    body = [table.columns, *table.rows]
    widths = [max(map(len, column)) + 2 for column in zip(*body, strict=True)]
    heading, start = "", 0
    for title, count in table.groups:
        widths[start] += max(0, len(title) + 2 - sum(widths[start : start + count]))
        heading += title.rjust(sum(widths[start : start + count]))
        start += count
    lines = [row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) for row in body]
    return "\n".join([heading, *lines])


def results_text(results: Mapping[str, Any]) -> str:
    """Lay the tables out for a terminal."""
    tables = results_tables(results)
    parts = [f"{condition} (in %)\n{_text(table)}" for condition, table in tables.items()]
    return "\n\n".join(parts) or "All stages are finished."
