"""Ensembles and students, and the methods of distilling against each other.

``lay-out`` writes the CFP split as the unlabelled folder ``flat``; its labels as ``labelled.txt``;
and, with the family photos of ``own.txt`` added, as ``both``. ``score`` measures models, each
against the first. ``compare`` also trains by each method, from a config that ``distil`` wrote.
The pairs are CFP's frontal with profile faces, and all of the family photos'; without the mirror.
"""

import argparse
from itertools import product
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
from mmhyperface.people.pairs import all_pairs
from mmhyperface.scoring.scorers import Cosine
from mmhyperface.structures.embedding import FaceEmbedding

METHODS = ["kl", "mse", "mse-best", "adadistill", "dealt", "pulled"]


def lay_out(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    faces = cfp_split.open_part(data, "fit", out)
    files = [data / name for name in faces.names]
    family = [data / "fiw" / name for name in apis.open_faces(data / "fiw/own.txt").names]
    order = np.random.default_rng(0).permutation(len(files))
    flat, people = [files[n] for n in order], np.unique(faces.labels, return_inverse=True)[1]
    both = np.random.default_rng(0).permutation(np.array(flat + family)).tolist()
    for folder, own in dict(flat=flat, both=both).items():
        (out / folder).mkdir()
        for number, file in enumerate(own):
            (out / folder / f"{number:05}.jpg").symlink_to(file.absolute())
    lines = (f"flat/{number:05}.jpg {person}\n" for number, person in enumerate(people[order]))
    (out / "labelled.txt").write_text("".join(lines))
    cfp_split.open_part(data, "val", out)


class Judge:
    """Embeds the sets of the test or the validation people, once for each set of weights."""

    def __init__(self, data: Path, part: str, scratch: Path) -> None:
        cfp = cfp_split.open_part(data, part, scratch)
        family = apis.open_faces(data / ("fiw/test.txt" if part == "test" else "fiw/own.txt"))
        pairs, damage = cfp_split.frontal_with_profile(cfp), RandomDegrade()
        self.sets: dict[str, Any] = {
            "CFP": (cfp, pairs, np.asarray),
            "CFP mixed": (cfp, pairs, lambda image: damage(dict(img=image))["img"]),
            "family": (family, all_pairs(family.labels), np.asarray),
        }
        self.folder = scratch / part
        self.folder.mkdir(exist_ok=True)

    @torch.no_grad()
    def embed(self, model: Any, name: str) -> FaceEmbedding:
        if not (path := self.folder / f"{model.identity()['weights']} {name}.pt").is_file():
            faces, _, change = self.sets[name]
            parts = [model.embed_once(x) for x in cfp_split.batches(faces, change)]
            torch.save(tuple(FaceEmbedding.join(parts)), path)
        return FaceEmbedding(*torch.load(path))

    def figures(self, embeddings: dict[str, Any], model: Any = None) -> dict[str, Any]:
        """The EER by cosine, and by the model's own score."""
        scorers, found = dict(cosine=Cosine(), default=model.scorer if model else Cosine()), {}
        for (name, embedded), (score, scorer) in product(embeddings.items(), scorers.items()):
            faces, pairs, _ = self.sets[name]
            people = np.unique(faces.labels, return_inverse=True)[1]
            scores = scorer.pairs(pairs, embedded.map(np.asarray))
            whole, draws = verify_pairs(Scored(pairs, scores, people), Reading(fars=()))
            found[f"{name} {score}/eer"] = dict(value=whole["eer"], draws=[d["eer"] for d in draws])
        return found

    def rows(self, name: str, model: Any) -> dict[str, list[Any]]:
        if not isinstance(model, FaceEnsemble):
            return {name: [self.figures({c: self.embed(model, c) for c in self.sets}, model)]}
        each = {c: [self.embed(member, c) for member in model.members] for c in self.sets}
        sure = torch.stack([own.kappa for own in each["CFP"]], dim=1) * model.weights  # type: ignore[misc]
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


def changes_of(method: str, args: argparse.Namespace) -> dict[str, Any]:
    """A method's changes to the config. All learn the teacher's directions, in its space."""
    plain = {"model.pull": 0.0, "train_dataloader.sampler.power": 0.0}
    listed = args.out / "labelled.txt"
    people = {line.split()[1] for line in listed.read_text().splitlines()}
    changes: dict[str, dict[str, Any]] = {
        "kl": {**plain, "model.loss": dict(type="VMFKLLoss")},
        "mse": plain,
        "mse-best": {
            **plain,
            "model.teacher.members": [args.best],
            "model.cache.path": str(args.out / "best_cache"),
        },
        "adadistill": {
            **plain,
            "model.loss": dict(type="AdaDistillLoss", num_classes=len(people)),
            "data_root": str(args.out),
            "train_dataloader.dataset.ann_file": listed.name,
            "model.cache.path": str(args.out / "labelled_cache"),
        },
        "dealt": {"model.pull": 0.0},
        "pulled": {},
    }
    return {**changes[method], "model.own_space": False, "quiet": True}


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
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.action == "lay-out":
        return lay_out(args.data, args.out)
    judge, rows = Judge(args.data, args.part, args.out), dict[str, list[Any]]()
    for path in args.models:
        rows |= judge.rows(path, apis.load_model(path))
    for method, seed in product(args.methods if args.config else (), range(args.seeds)):
        options = {**changes_of(method, args), "randomness.seed": seed}
        path = apis.train(args.config, args.out / f"{method}_{seed}", options, resume=True)
        rows.setdefault(method, []).extend(judge.rows(method, apis.load_model(str(path)))[method])
    return show(rows)


if __name__ == "__main__":
    main()
