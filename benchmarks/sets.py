"""Deciding on sets of frames: the false accept rate by a set's size, and the errors of three.

    python benchmarks/sets.py MODEL DATA

MODEL has a κ. Each of 100 of the CFP split's test people gives 50 frames of seven photos, each
warped a little and half of them damaged; and seven other photos as they are. Nothing is mirrored.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import cfp_split
import numpy as np

from mmhyperface.apis import FaceInferencer
from mmhyperface.datasets.degradations import RandomDegrade
from mmhyperface.datasets.transforms import RandomWarp
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.inference.sets import Frames, embedding_of, gather
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.visualization.tables import Table

PEOPLE, FRAMES, PHOTOS, FAR = 100, 50, 7, 1e-3


def embedded(inferencer: FaceInferencer, data: Path) -> tuple[list[Any], list[Any]]:
    """Return each person's frames, and their other photos."""
    np.random.seed(0)
    warp, damage, frames, photos = RandomWarp(4, 0.04, 2), RandomDegrade(), [], []
    with tempfile.TemporaryDirectory() as folder:
        faces = cfp_split.open_part(data, "test", Path(folder))
        for rows in faces.people()[:PEOPLE]:
            images = [faces.read(n) for n in np.random.permutation(rows)]
            shots = [damage(warp(dict(img=images[n % PHOTOS])))["img"] for n in range(FRAMES)]
            frames.append(inferencer(shots))
            photos.append(inferencer(images[PHOTOS:]))
    return frames, photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    scorer = (inferencer := FaceInferencer(args.model, flip=False)).scorer
    frames, photos = embedded(inferencer, args.data)
    singles = [Frames.of(embedding_of([face])) for own in photos for face in own]
    owner = np.arange(PEOPLE).repeat(PHOTOS)

    def sets(size: int) -> tuple[list[Any], np.ndarray]:
        """Cut each person's frames into sets. Return those that get an answer, and whose."""
        starts = range(0, FRAMES - size + 1, size)[:16]
        found = [
            (gather(own[n : n + size], scorer)[0], person)
            for person, own in enumerate(frames)
            for n in starts
        ]
        kept, people = zip(*(own for own in found if own[0]), strict=True)
        return list(kept), np.array(people)

    def scores(these: list[Any], others: list[Any], by: Any = scorer) -> np.ndarray:
        return np.stack([own.scores(by, others) for own in these])

    rows, threshold = [], None
    for size in (1, 3, 10, 50):
        own, people = sets(size)
        against_one, same = scores(own, singles), people[:, None] == owner
        threshold = threshold or np.quantile(against_one[~same], 1 - FAR)
        against_sets = scores(own[:: 1 + len(own) // 300], own)
        strangers = against_sets[people[:: 1 + len(own) // 300, None] != people]
        rates = against_one[~same], strangers, against_one[same]
        rows.append([str(size), *(f"{100 * (r > threshold).mean():.2f}" for r in rates)])
    print(f"In %, at the threshold that gives single frames a FAR of {FAR:.1%}:")
    print(Table(["frames", "FAR, against a photo", "FAR, against a set", "TAR"], rows))

    own, people = sets(3)
    plain = np.array(
        [[sum(f["mu"] for f in o[n : n + 3]) for n in range(0, 48, 3)] for o in frames]
    )
    clean = embedding_of([face for person in photos for face in person]).mu
    found = {
        "plain mean, by cosine": (
            Cosine().matrix(plain.reshape(16 * PEOPLE, -1), None, clean, None),
            np.arange(PEOPLE).repeat(16),
        ),
        f"as a set ({16 * PEOPLE - len(own)} got no answer)": (scores(own, singles), people),
    }
    for title, (table, whose) in found.items():
        roc: Any = Roc(table.ravel(), (whose[:, None] == owner).ravel())
        print(f"Three frames, {title}: EER {roc.eer():.2%}, missed {1 - roc.at_far(FAR).tar:.1%}")


if __name__ == "__main__":
    main()
