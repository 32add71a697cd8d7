"""The losses that MMEngine logs while it trains."""

import json
from collections import defaultdict
from pathlib import Path

Losses = dict[str, dict[int, float]]
"""Each loss by its name, and then by the step."""


def read_losses(folder: Path) -> dict[str, Losses]:
    """Read every run in or below a work folder. A resumed run replaces the steps that it redid."""
    runs: dict[str, Losses] = defaultdict(lambda: defaultdict(dict))
    for path in sorted(folder.resolve().glob("**/vis_data/scalars.json")):
        for line in path.read_text(errors="replace").splitlines():
            try:
                record = json.loads(line)
            except ValueError:  # A killed run leaves half a line.
                continue
            for key, value in record.items() if isinstance(record, dict) else ():
                if "loss" in key and "step" in record:
                    runs[path.parents[2].name][key][record["step"]] = value
    return runs
