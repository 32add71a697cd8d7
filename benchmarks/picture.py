"""Draw the README's picture: matches missed by the cosine and by the default score, set by set.

    python benchmarks/picture.py --run TITLE DIR [--run TITLE DIR] --out errors.png

Each DIR is an ``--out`` of ``scores.py``. All of its sets are drawn, from the easiest by cosine.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from scores import FAR

from mmhyperface.apis import load_scorer
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.people.pairs import all_pairs
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.drawing import COLOURS, panels

BARS = {"cosine": "#b0b0b0", "our default score": COLOURS[0]}
WORDS = {
    "mixed": "half damaged",
    "other damage": "half damaged in new ways",
    "night": "simulated night",
    "harsh light": "simulated harsh light",
}


def missed(folder: Path) -> dict[str, list[float]]:
    """By set, the percentage of same-person pairs that each of ``BARS`` misses."""
    scorers, found = (Cosine(), load_scorer(folder / "model.pth")), {}
    for path in sorted(folder.glob("*.npz")):
        arrays = np.load(path)
        faces, pairs = FaceEmbedding(arrays["mu"], arrays["kappa_raw"]), all_pairs(arrays["label"])
        rocs: list[Any] = [Roc(scorer.pairs(pairs, faces), pairs.same) for scorer in scorers]
        found[path.stem] = [100 * (1 - roc.at_far(FAR).tar) for roc in rocs]
    return found


def draw(runs: dict[str, dict[str, list[float]]]) -> Any:
    names = sorted(next(iter(runs.values())), key=lambda n: sum(own[n][0] for own in runs.values()))
    figure, axes = panels(len(runs), size=(4.6, 4.3))
    rows = np.arange(len(names))
    for panel, (title, errors) in zip(axes, runs.items(), strict=True):
        for n, (label, colour) in enumerate(BARS.items()):
            values = [errors[name][n] for name in names]
            bars = panel.barh(rows + 0.4 * n - 0.2, values, 0.4, color=colour, label=label)
            panel.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        panel.set(title=title, xlim=(0, 110), ylim=(len(names) - 0.4, -0.6), yticks=[])
        panel.grid(False)
    labels = [", ".join(WORDS.get(part, part) for part in name.split(", ")) for name in names]
    axes[0].set_yticks(rows, labels)
    axes[0].set_ylabel("←  poor faces          good faces  →")
    axes[-1].legend(frameon=False, loc="upper right")
    figure.supxlabel(
        f"Matches missed, % (lower is better), at one false match in {1 / FAR:,.0f} on each set",
        fontsize=11,
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs=2, action="append", metavar=("TITLE", "DIR"), required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    draw({title: missed(Path(folder)) for title, folder in args.run}).savefig(args.out, dpi=140)


if __name__ == "__main__":
    main()
