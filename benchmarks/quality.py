"""κ against other quality scores of one finished recogniser, by error against discard.

    python benchmarks/quality.py MODEL DATA

It prints the pAUC relative to discarding at random, at an FMR of 1e-3 and up to 30% discarded, on
all frontal–profile pairs of the CFP split, by cosine and without the mirror.
"""

import argparse
import copy
import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cfp_split
import froq
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmhyperface.datasets.degradations import RandomDegrade
from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.evaluation.stats.bootstrap import Scored
from mmhyperface.evaluation.stats.discard import error_against_discard
from mmhyperface.kappa.fitting import fit_head
from mmhyperface.kappa.heads import Regression
from mmhyperface.kappa.targets import Targets, find_targets
from mmhyperface.kappa.views import Block, Views, stored_views
from mmhyperface.models.heads.pooled import PooledRvMFHead
from mmhyperface.models.recognizer import Pass
from mmhyperface.models.storage import load_recognizer
from mmhyperface.people.centers import group_sums
from mmhyperface.scoring.cosines import pair_cosines
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.tables import Table

SEEDS, FMR, LIMIT = 3, 1e-3, 0.3
FROQ_IMAGES, FROQ_DRAWN = 200, 150
Scorer = Callable[[dict[str, Tensor]], Tensor]


def remembering(run: Callable[[Tensor], Pass], head: PooledRvMFHead) -> Callable[..., Pass]:
    """Run each image once over all seeds, and give its statistics in place of its map."""
    known: dict[bytes, Any] = {}

    def again(images: Tensor, piped: bool = False) -> Pass:
        keys = [hashlib.sha256(image.numpy().tobytes()).digest() for image in images]
        if new := [n for n, key in enumerate(keys) if key not in known]:
            features, _, (mu, _, norm) = run(images[new])
            rows = zip(head.statistics(features, norm), mu, norm, strict=True)
            known.update(zip((keys[n] for n in new), rows, strict=True))
        statistics, mu, norm = map(torch.stack, zip(*map(known.__getitem__, keys), strict=True))
        return Pass(statistics, None, FaceEmbedding(mu, None, norm))

    return again


def cr_fiqa(views: Views, targets: Targets, head: PooledRvMFHead) -> Scorer:
    """Regress the own centre's cosine over one plus the nearest other's, on κ's statistics."""
    person = torch.from_numpy(np.unique(targets.labels, return_inverse=True)[1])
    mu = views.gather(lambda block: block.mu[:, 0], targets.rows)
    centers = normalize(group_sums(mu, person)[0])

    def nearest_other(block: Block) -> Tensor:
        own = person[np.searchsorted(targets.rows, block.rows), None, None]
        return (block.mu @ centers.T).scatter(2, own.expand(-1, views.count, 1), -1).amax(dim=2)

    wanted = targets.cosines / (1 + views.gather(nearest_other, targets.rows))
    (regression := Regression(views)).add(targets.rows, wanted, targets.weights)
    regression.solve(layer := copy.deepcopy(head.linear))
    return lambda seen: layer(seen["statistics"])[:, 0]


def fitted(model: Any, faces: FaceSet, scratch: Path) -> Iterator[tuple[str, Scorer]]:
    blank = PooledRvMFHead(model.feature_shape, model.dim)
    model.run = remembering(model.run, blank)
    for seed in range(SEEDS):
        every, kept = (
            np.arange(len(faces)),
            lambda x, n: blank.statistics(x, n) if x.ndim > 2 else x,
        )
        with stored_views(model, faces, every, scratch / "views", kept, seed=seed) as views:
            for kind, title in dict(clusters="no labels", estimated="labels").items():
                targets, head = find_targets(kind, views, model, faces), copy.deepcopy(blank)
                model.kappa_head = head
                fit_head(model, views, targets, seed=seed)
                model.kappa_head = None
                yield f"κ, {title}", lambda seen, head=head: head.kappa_of(seen["statistics"])  # type: ignore[misc]
                yield f"CR-FIQA's target, {title}", cr_fiqa(views, targets, blank)


def froq_scorers(model: Any, faces: FaceSet, lengths: froq.Lengths) -> Iterator[Scorer]:
    chosen = np.stack([faces.read(index) for index in spread(len(faces), FROQ_IMAGES)])
    images = torch.from_numpy(chosen).permute(0, 3, 1, 2)
    labels = np.array([froq.pseudo_label(model, image) for image in images])
    table = torch.cat([lengths(batch) for batch in images.split(5)]).numpy()
    for seed in range(SEEDS):
        drawn = np.random.default_rng(seed).permutation(len(labels))[:FROQ_DRAWN]
        layers = froq.choose_layers(table[drawn], labels[drawn])
        yield lambda seen, layers=layers: seen["lengths"][:, layers].mean(dim=1)  # type: ignore[misc]


def observe(
    model: Any, faces: FaceSet, change: cfp_split.Change, lengths: Any
) -> dict[str, Tensor]:
    head, parts = PooledRvMFHead(model.feature_shape, model.dim), defaultdict(list)
    for images in cfp_split.batches(faces, change, 5):
        features, _, (mu, _, norm) = model.run(images)
        seen = dict(mu=mu, norm=norm, mirror=(mu * model(images.flip(-1)).mu).sum(dim=1))
        seen.update(statistics=head.statistics(features, norm), lengths=lengths(images))
        for name, values in seen.items():
            parts[name].append(values)
    return {name: torch.cat(values) for name, values in parts.items()}


def judge(scorers: dict[str, list[Scorer]], seen: dict[str, Tensor], faces: FaceSet) -> Any:
    """Return the starting error and, for each score, its mean and its range over the seeds."""
    pairs, people = cfp_split.frontal_with_profile(faces), faces.labels - faces.labels.min()
    qualities = {
        f"{name} {seed}": scorer(seen).numpy()
        for name, own in scorers.items()
        for seed, scorer in enumerate(own)
    }
    scores = pair_cosines(pairs, seen["mu"].numpy())
    found, cells = error_against_discard(Scored(pairs, scores, people), qualities, FMR, LIMIT), {}
    for name, own in scorers.items():
        areas = [found["relative"][f"{name} {seed}"] for seed in range(len(own))]
        span = f" ({min(areas):.4f} to {max(areas):.4f})" * (len(own) > 1)
        cells[name] = f"{np.mean(areas):.4f}{span}"
    return {"starting error": f"{found['starting_error']:.1%}", **cells}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--people", choices=["val", "test"], default="test")
    args, scorers = parser.parse_args(), defaultdict(list)
    lengths = froq.Lengths(model := load_recognizer(args.model))
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        fit, faces = (cfp_split.open_part(args.data, p, Path(folder)) for p in ("fit", args.people))
        for name, scorer in fitted(load_recognizer(args.model), fit, Path(folder)):
            scorers[name].append(scorer)
        scorers["FROQ"] = list(froq_scorers(model, fit, lengths))
        scorers["cosine to the mirror"] = [lambda seen: seen["mirror"]]
        scorers["norm"] = [lambda seen: seen["norm"]]
        changes = dict(clean=lambda x: x, mixed=lambda x: RandomDegrade()(dict(img=x))["img"])
        found = [judge(scorers, observe(model, faces, c, lengths), faces) for c in changes.values()]
    rows = [[name, *(column[name] for column in found)] for name in found[0]]
    print(Table([Path(args.model).name, *changes], rows))


if __name__ == "__main__":
    main()
