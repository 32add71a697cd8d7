"""Ensembles and students on the CFP split, and the methods of distilling against each other.

``lay-out`` writes the split's unlabelled folder and its lists. ``score`` measures models, each
against the first. ``compare`` trains by each method, from a config that ``distil`` wrote. All
figures are of frontal against profile faces, without the mirror.
"""

import argparse
from pathlib import Path
from typing import Any

import cfp_split
import numpy as np
import torch
from torch.nn.functional import normalize

from mmhyperface import apis
from mmhyperface.datasets.degradations import RandomDegrade
from mmhyperface.evaluation.paired import compare_runs
from mmhyperface.evaluation.stats.bootstrap import Scored
from mmhyperface.evaluation.stats.summary import Reading, verify_pairs
from mmhyperface.fusion.rules import stacked
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.structures.embedding import FaceEmbedding

CHANGES = dict(
    clean=lambda image: image, mixed=lambda image: RandomDegrade()(dict(img=image))["img"]
)
SEEDS, EPOCHS = 3, 2


def lay_out(data: Path, out: Path) -> None:
    (out / "flat").mkdir(parents=True)
    faces = cfp_split.open_part(data, "fit", out)
    order = np.random.default_rng(0).permutation(len(faces)).tolist()
    for number, index in enumerate(order):
        (out / f"flat/{number:05}.jpg").symlink_to(data.absolute() / faces.name(index))
    cfp_split.open_part(data, "val", out)


class Judge:
    """Embeds a part of the split, once for each set of weights."""

    def __init__(self, data: Path, part: str, scratch: Path) -> None:
        self.faces = cfp_split.open_part(data, part, scratch)
        self.pairs, self.known = cfp_split.frontal_with_profile(self.faces), dict[str, Any]()

    @torch.no_grad()
    def embed(self, model: Any, change: str) -> FaceEmbedding:
        if (key := model.identity()["weights"] + change) not in self.known:
            parts = [model.embed_once(x) for x in cfp_split.batches(self.faces, CHANGES[change])]
            self.known[key] = FaceEmbedding.join(parts)
        return self.known[key]

    def figures(self, embeddings: dict[str, Any], model: Any = None) -> dict[str, Any]:
        """The EER by cosine, and by the model's own score."""
        people, found = np.unique(self.faces.labels, return_inverse=True)[1], {}
        for change, faces in embeddings.items():
            for name, scorer in dict(
                cosine=Cosine(), default=model.scorer if model else Cosine()
            ).items():
                scores = scorer.pairs(self.pairs, FaceEmbedding(*faces).map(np.asarray))
                whole, draws = verify_pairs(Scored(self.pairs, scores, people), Reading(fars=()))
                found[f"{change} {name}/eer"] = dict(
                    value=whole["eer"], draws=[d["eer"] for d in draws]
                )
        return found

    def rows(self, name: str, model: Any) -> dict[str, list[Any]]:
        if not isinstance(model, FaceEnsemble):
            return {name: [self.figures({c: self.embed(model, c) for c in CHANGES}, model)]}
        each = {c: [self.embed(member, c) for member in model.members] for c in CHANGES}
        sure = torch.stack([own.kappa for own in each["clean"]], dim=1) * model.weights  # type: ignore[misc]
        shares = normalize(sure, p=1).mean(dim=0)

        def fixed(shares: Any) -> dict[str, Any]:
            sums = {
                c: torch.einsum("bnd,n->bd", stacked(own)[0], shares) for c, own in each.items()
            }
            return {c: FaceEmbedding(normalize(own)) for c, own in sums.items()}

        return {
            name: [self.figures({c: model.fuse(own) for c, own in each.items()}, model)],
            f"{name}, its mean shares for every face": [self.figures(fixed(shares))],
            f"{name}, equal shares": [self.figures(fixed(torch.ones_like(shares)))],
        }


def methods(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Each method's changes to the config. All start from the same plain one."""
    plain = {"model.cache.pull": 0.0, "train_dataloader.sampler.power": 0.0}
    mse = {**plain, "model.loss.kappa_weight": 0.0}
    labelled = cfp_split.open_part(args.data, "fit", args.out)
    flat = apis.open_faces(apis.load_config(args.config).data_root)
    label = dict(
        zip(((args.data / n).resolve() for n in labelled.names), labelled.labels, strict=True)
    )
    people = np.unique(
        [label[(flat.source / n).resolve()] for n in flat.names], return_inverse=True
    )[1]
    lines = (f"{name} {person}\n" for name, person in zip(flat.names, people, strict=True))
    (listed := args.out / "labelled.txt").write_text("".join(lines))
    return {
        "BEA-KD": {**plain, "model.loss.type": "VMFKLLoss"},
        "MSE, ensemble": mse,
        "MSE, best teacher": {
            **mse,
            "model.teacher.members": [args.best],
            "model.cache.path": str(args.out / "best_cache"),
        },
        "AdaDistill, with labels": {
            **plain,
            "model.loss": dict(type="AdaDistillLoss", num_classes=int(people.max()) + 1),
            "train_dataloader.dataset.ann_file": str(listed.absolute()),
            "model.cache.path": str(args.out / "labelled_cache"),
        },
        "Faces dealt by κ": {"model.cache.pull": 0.0},
        "The recipe": {},
    }


def trained(config: Path, folder: Path, changes: dict[str, Any], seed: int) -> Any:
    options = {**changes, "randomness.seed": seed, "train_cfg.max_epochs": EPOCHS, "quiet": True}
    return apis.load_model(str(apis.train(config, folder, options, resume=True, amp=True)))


def show(rows: dict[str, list[Any]]) -> None:
    """Print each EER in percent, with the paired interval of its difference from the first row."""
    for name, runs in rows.items():
        cells = []
        for key, figure in compare_runs(runs, next(iter(rows.values()))).items():
            cells.append(f"{key.removesuffix('/eer')} {100 * figure['mean']:.2f}")
            if gap := figure.get("difference"):
                cells[-1] += " ({:+.2f} to {:+.2f})".format(*100 * np.array(gap["interval"]))
        print(" | ".join([name, *cells]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("action", choices=["lay-out", "score", "compare"])
    add("data", type=Path)
    add("models", nargs="*")
    add("--out", type=Path, default=Path("work_dirs/distillation"))
    add("--part", choices=["val", "test"], default="test")
    add("--config", type=Path)
    add("--best", help="the best single teacher")
    args = parser.parse_args()
    if args.action == "lay-out":
        return lay_out(args.data, args.out)
    judge, rows = Judge(args.data, args.part, args.out), dict[str, list[Any]]()
    for path in args.models:
        rows |= judge.rows(path, apis.load_model(path))
    for number, (name, changes) in enumerate(methods(args).items() if args.config else ()):
        students = (
            trained(args.config, args.out / f"{number}_{s}", changes, s) for s in range(SEEDS)
        )
        rows[name] = [judge.rows(name, student)[name][0] for student in students]
    return show(rows)


if __name__ == "__main__":
    main()
