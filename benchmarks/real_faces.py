"""A gallery's threshold and the audit's ranking, measured on real faces.

    python benchmarks/real_faces.py MODEL DATA [gallery] [audit]

MODEL has a κ, and was not trained on the people that are scored. DATA holds ``lfw/images``,
aligned, and ``lfw/train.txt``.
"""

import argparse
import csv
import tempfile
from pathlib import Path
from typing import cast

import numpy as np
from sklearn.metrics import roc_auc_score

from mmhyperface.apis import FaceInferencer, Gallery, audit
from mmhyperface.datasets.sources.opening import open_faces


def gallery(model: str, data: Path, folder: Path) -> None:
    """LFW's people with over 20 images are enrolled; those with one are the strangers."""
    inferencer, faces = FaceInferencer(model), open_faces(data / "lfw/images")
    people, rng = faces.people(), np.random.default_rng(0)
    enrolled = [
        [faces.read(n) for n in rng.permutation(own)[:25]] for own in people if len(own) > 20
    ]
    singles = [faces.read(own[0]) for own in people if len(own) == 1]
    strangers = [singles[n] for n in rng.permutation(len(singles))]
    known, half = Gallery(folder / "gallery", inferencer), len(strangers) // 2
    probes = dict(
        strangers=[("", face) for face in inferencer(strangers[half:])],
        mates=[(str(n), face) for n, own in enumerate(enrolled) for face in inferencer(own[20:])],
    )
    probes = {k: [p for p in own if not inferencer.doubt(p[1])] for k, own in probes.items()}
    for start, size in ((0, 1), (1, 5), (5, 20)):
        for person, images in enumerate(enrolled):
            known.enrol(images[start:size], str(person))
        if not start:
            known.calibrate(strangers[:half], fpir=0.01)
        rates = []
        for own in probes.values():
            mu, kappa = ([face[key] for _, face in own] for key in ("mu", "kappa"))
            best = known.match(mu, kappa, k=1)
            hits = (
                match["score"] > cast(float, known.threshold) and person in ("", match["person"])
                for (person, _), (match,) in zip(own, best, strict=True)
            )
            rates.append(f"{sum(hits) / len(own):.2%} of {len(own)}")
        print(f"{len(known)} templates of {size}: FPIR {rates[0]}, found {rates[1]}")


def swapped_labels(model: str, data: Path, folder: Path) -> None:
    """Give 5% of the training list's images another person's label, and audit it."""
    faces, rng = open_faces(data / "lfw/train.txt"), np.random.default_rng(0)
    labels, count = faces.labels.copy(), round(0.05 * len(faces))
    swapped = rng.choice(len(faces), count, replace=False)
    labels[swapped] = (
        labels[swapped] + rng.integers(1, faces.num_classes, count)
    ) % faces.num_classes
    lines = (f"{name} {label}\n" for name, label in zip(faces.names, labels, strict=True))
    (folder / "list.txt").write_text("".join(lines))
    table = audit(model, open_faces(folder / "list.txt", data / "lfw"), folder / "audit")["table"]
    with open(table) as file:
        rows = list(csv.DictReader(file))
    wrong = np.isin([row["name"] for row in rows], [faces.names[n] for n in swapped])
    for title, key, sign in (("disagreement", "disagreement", 1), ("low κ", "kappa", -1)):
        values = np.array([sign * float(row[key] or -1e9) for row in rows])
        found = wrong[np.argsort(-values)].cumsum() / count
        print(
            f"by {title}: AUROC {roc_auc_score(wrong, values):.3f}; of {count} swapped, "
            f"{found[count - 1]:.1%} are in the first {count} and {found[2 * count - 1]:.1%} in "
            f"the first {2 * count}"
        )


def main() -> None:
    parts = dict(gallery=gallery, audit=swapped_labels)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    args = parser.parse_args()
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](args.model, args.data, Path(folder))  # type: ignore[operator]


if __name__ == "__main__":
    main()
