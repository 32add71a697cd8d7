"""Which way of pooling a person's images into a template makes the fewest errors.

Each person's images are dealt into two templates of 1 to 7, and all templates are compared, in
eight draws. DATA is as for ``cfp_split``, and also holds ``fiw``.
"""

import argparse
import tempfile
from pathlib import Path

import cfp_split
import numpy as np
import torch

from mmhyperface.apis import load_model, open_faces
from mmhyperface.datasets.degradations import RandomDegrade
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.fusion.pooling import Templates, pool
from mmhyperface.people.pairs import Pairs
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import MLS, Cosine, chosen
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.tables import Table

DRAWS, LARGEST = 8, 7


def deal(people: list[np.ndarray], rng: np.random.Generator) -> Templates:
    halves = (half for own in people for half in np.array_split(rng.permutation(own), 2))
    used = [half[: rng.integers(1, LARGEST + 1)] for half in halves]
    rows, numbers = np.concatenate(used), np.arange(len(used))
    return Templates(numbers, rows, numbers.repeat([*map(len, used)]), rows)


def measure(faces: FaceEmbedding, people: list[np.ndarray], own: Scorer) -> dict[str, str]:
    first, second = np.indices((len(people),) * 2).reshape(2, -1)
    pairs, rng = Pairs(2 * first, 2 * second + 1, first == second), np.random.default_rng(0)
    layouts, cells = [deal(people, rng) for _ in range(DRAWS)], {}
    tempered, mls = faces._replace(kappa=own.tempering(faces.kappa)), chosen(own, "mls")
    for title, given, fusion, reduce, scorer in [
        ("cosine, mean", faces, False, "sum", Cosine()),
        ("cosine, fusion", faces, True, "sum", Cosine()),
        ("MLS, raw κ summed and then tempered", faces, True, "sum", mls),
        ("MLS, raw κ averaged and then tempered", faces, True, "mean", mls),
        ("MLS, tempered κ summed", tempered, True, "sum", MLS()),
        ("the default score, raw κ summed", faces, True, "sum", own),
        ("the default score, raw κ averaged", faces, True, "mean", own),
    ]:
        pooled = (pool(layout, [given], None, fusion, reduce) for layout in layouts)
        rocs = [Roc(scorer.pairs(pairs, templates), pairs.same) for templates in pooled]
        tar = np.mean([point.tar for roc in rocs if (point := roc.at_far(1e-3))])
        cells[title] = f"{100 * np.mean([roc.eer() for roc in rocs]):.2f} / {100 * tar:.1f}"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint with a κ")
    parser.add_argument("data", type=Path, metavar="DATA")
    args = parser.parse_args()
    model, columns = load_model(args.model), {}
    with tempfile.TemporaryDirectory() as folder:
        cfp = cfp_split.open_part(args.data, "val", Path(folder))
    sets = dict(CFP=cfp, families=open_faces(args.data / "fiw/own.txt"))
    for name, faces in sets.items():
        for kind, share in dict(clean=0.0, mixed=0.5).items():
            damage = RandomDegrade(share)
            images = cfp_split.batches(faces, lambda image, how=damage: how(dict(img=image))["img"])  # type: ignore[misc]
            with torch.no_grad():
                found = FaceEmbedding.join([*map(model.embed_once, images)]).map(np.asarray)
            people = [own for own in faces.people() if len(own) > 1]
            columns[f"{name}, {kind}"] = measure(found, people, model.scorer)
    rows = [[title, *(own[title] for own in columns.values())] for title in columns["CFP, clean"]]
    print(Table(["EER / TAR at 1e-3, in %", *columns], rows))


if __name__ == "__main__":
    main()
